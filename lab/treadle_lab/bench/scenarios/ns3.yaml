# The fabric and the flows of `treadle bench ns3`. ns3-datacenter was given the same, so its
# results in ../peer_results hold only while this file stays as it is.
version: 1
name: ns3
fabric:
  link: {rate: 100G, delay: 1 us}
  generate: {leaves: 4, spines: 2, hosts_per_leaf: 8, uplink_rate: 400G}
  congestion:
    mode: ecn
    ecn: {low: 100 kB, high: 400 kB, chance: 0.2, per_rate: 25G}
switch: {buffer: 16 MB, pause_alpha: 0.125}
# The peer acknowledges every packet, reports every mark, and has no timeout.
nic: {algorithm: dcqcn-vendor, payload: 1000, ack_every: 1, cnp_gap: 0, timeout: 100 ms}

# Each case runs one of these alone.
traffic:
  - incast: {senders: 16, size: 2 MB, repeat: 13, period: 20 ms, jitter: 5 us}
  - poisson: {sizes: websearch, load: 50%, duration: 10 ms}
