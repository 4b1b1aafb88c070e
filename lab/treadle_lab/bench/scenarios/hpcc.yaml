# The simulated fabric of HPCC's paper (Li et al., SIGCOMM 2019), for `treadle bench hpcc`.
version: 1
name: hpcc
fabric:
  link: {rate: 100G, delay: 1 us}
  generate:
    kind: fat-tree
    pods: 5
    leaves: 4
    spines: 4
    cores_per_spine: 4
    hosts_per_leaf: 16
    uplink_rate: 400G
  congestion: {mode: "off"}
nic: {algorithm: hpcc, payload: 1000, timeout: 100 ms}

traffic:
  - poisson: {sizes: websearch, load: 30%, duration: 2 ms}
  # WebSearch alone has too few flows under 3 kB for a p99. These add a thousandth to the load.
  - incast: {name: short, senders: 1, size: 1500, start: 1 ms, repeat: 1000, period: 1 us}
