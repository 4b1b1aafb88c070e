# Three hosts send across a long link that loses 1% of its packets, in bursts.
# Compare the ways to recover:  --sweep nic.recovery=adaptive,selective-repeat,erasure
version: 1
fabric:
  mtu: 4200
  switches: [leaf1, leaf2]
  hosts: [h1, h2, h3, h4, h5, h6]
  sites: {west: [leaf1], east: [leaf2]}
  links:
    - [h1, leaf1]
    - [h2, leaf1]
    - [h3, leaf1]
    - [h4, leaf2]
    - [h5, leaf2]
    - [h6, leaf2]
    - {ends: [leaf1, leaf2], rate: 400G, delay: 12.5 ms}
nic: {transport: wan}
faults:
  - {link: [leaf1, leaf2], loss: 1%, burst: 4}
traffic:
  - flows:
      list:
        - {from: h1, to: h4, size: 1 MB}
        - {from: h2, to: h5, size: 10 MB}
        - {from: h3, to: h6, size: 100 MB}
