# A permutation, during which a link starts to lose every frame. Each flow takes 172 us alone.
#
#   treadle sim compare examples/scenarios/spraying.yaml
version: 1
name: spraying

fabric:
  mtu: 4200
  link: {rate: 100G, delay: 1 us}
  generate: {leaves: 4, spines: 8, hosts_per_leaf: 8}
nic: {transport: spray}

traffic:
  - permutation: {size: 2 MB}
faults:
  - {at: 80 us, link: [leaf1, spine1], silent: true}

compare:
  change:
    receiver credit: {nic.algorithm: rccc}
    no trimming: {fabric.spraying.trimming: false}
    one path: {nic.paths: 1}
    roce: {nic.transport: roce, nic.payload: 4096}
