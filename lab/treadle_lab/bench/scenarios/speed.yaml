# For `treadle bench sim`: the 320 hosts of HPCC's paper, with ICI.
version: 1
name: speed
fabric:
  link: {rate: 100G, delay: 1 us}
  generate:
    {kind: fat-tree, pods: 5, leaves: 4, spines: 4, cores_per_spine: 4, hosts_per_leaf: 16,
     uplink_rate: 400G}
  congestion: {mode: ici}
nic: {algorithm: dcqcn, payload: 1000}

traffic:
  - poisson: {sizes: websearch, load: 50%, duration: 2 ms}
