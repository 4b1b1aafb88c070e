# The fabric of `treadle bench ici`: 128 hosts at 100 Gb/s, oversubscribed 2:1.
version: 1
name: oversubscribed
mtu: 4200  # for RoCE's largest packets, as AI clusters run it
link: {rate: 100G, delay: 1 us}
generate: {leaves: 8, hosts_per_leaf: 16, spines: 8}
