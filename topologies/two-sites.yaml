# Two sites of four hosts each, 2,500 km apart. Each spine has a long, lossy link to the other site.
version: 1
name: two-sites
link: {rate: 100 Mb/s, delay: 1 us}

switches: [leaf1, leaf2, spine1, spine2, leaf3, leaf4, spine3, spine4]
hosts: [h1, h2, h3, h4, h5, h6, h7, h8]
sites:
  west: [leaf1, leaf2, spine1, spine2]
  east: [leaf3, leaf4, spine3, spine4]

links:
  - [h1, leaf1]
  - [h2, leaf1]
  - [h3, leaf2]
  - [h4, leaf2]
  - [leaf1, spine1]
  - [leaf1, spine2]
  - [leaf2, spine1]
  - [leaf2, spine2]

  - [h5, leaf3]
  - [h6, leaf3]
  - [h7, leaf4]
  - [h8, leaf4]
  - [leaf3, spine3]
  - [leaf3, spine4]
  - [leaf4, spine3]
  - [leaf4, spine4]

  - {ends: [spine1, spine3], rate: 50 Mb/s, delay: 12.5 ms, loss: 0.1%}
  - {ends: [spine2, spine4], rate: 50 Mb/s, delay: 12.5 ms, loss: 0.1%}
