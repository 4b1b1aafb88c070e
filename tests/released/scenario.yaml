version: 1
name: released
seed: 5
limit: 20 ms
fabric:
  link: {rate: 100G, delay: 1 us}
  generate: {leaves: 2, spines: 2, hosts_per_leaf: 4}
  congestion: {mode: ecn}
switch: {buffer: 12 MB, pfc: true, pause_alpha: 0.2}
nic: {algorithm: hpcc, payload: 1000, recovery: selective-repeat, timeout: 500 us}
controller: {running: true, write_delay: 1 ms}
traffic:
  - incast: {senders: 4, size: 2 MB, start: 200 us}
  - permutation: {size: 20 kB}
  - poisson: {name: victims, sizes: websearch, load: 30%, duration: 3 ms}
  - training: {parameters: 2B, parallel: {pipeline: 2}, compute: 100 ms, activations: 5 MB, scale: 0.001}
faults:
  - {at: 300 us, until: 1.5 ms, link: [leaf1, spine1], down: true}
  - {at: 500 us, link: [spine2, leaf2], one_way: true, loss: 0.1%}
sweep:
  seed: [1, 2]
