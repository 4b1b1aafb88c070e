# A permutation on a 1:1 fabric of 1,024 hosts, with default settings, for `treadle bench spray`.
version: 1
name: permutation
fabric:
  mtu: 4200
  link: {rate: 100G, delay: 1 us}
  generate: {leaves: 32, spines: 32, hosts_per_leaf: 32}
nic: {transport: spray}
traffic:
  - permutation: {size: 2 MB}
