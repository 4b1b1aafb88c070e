# For `treadle bench training`: 1,024 ranks, each of which sends a packet to every other at once.
version: 1
name: all-to-all
fabric:
  link: {rate: 100G, delay: 1 us}
  generate: {leaves: 16, hosts_per_leaf: 64, spines: 16, uplink_rate: 400G}

traffic:
  - collective: {operation: direct, size: 1 MiB, gpus_per_server: 1}
