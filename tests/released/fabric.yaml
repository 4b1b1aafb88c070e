version: 1
name: released
mtu: 4200
link: {rate: 100G, delay: 2 us}
switches:
  leaf1: {address: "127.0.0.1:9559", device_id: 7}
  leaf2:
  spine1:
  spine2:
  spine3:
hosts:
  h1: {ip: 10.1.0.1, mac: "02:00:00:00:00:01"}
  h2:
  h3:
links:
  - [h1, leaf1]
  - [h2, leaf1:9]
  - {ends: [h3, leaf2], ip: 10.2.0.3, rate: 25G}
  - [leaf1, spine1]
  - [leaf1, spine2]
  - [leaf1, spine3]
  - {ends: [leaf2, spine1], rate: 400G, delay: 500 ns}
  - [leaf2, spine2]
  - [leaf2, spine3]
room: {hosts_per_leaf: 8}
controller: {update_budget: 20 ms, probe_period: 30 ms, audit_period: 10 s, lease: 5 s}
congestion:
  mode: ici
  ecn: {low: 100 kB, high: 400 kB, chance: 0.2, per_rate: 25G}
  flowlet_gap: 50 us
  isolation: {upstream_depth: 50 kB, hold: 100 us}
