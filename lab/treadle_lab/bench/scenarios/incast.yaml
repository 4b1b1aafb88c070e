# Repeated incasts among WebSearch flows. `treadle bench ici` sets the fan-in to 8, 32 and 64.
version: 1
name: incast
fabric: oversubscribed.yaml
nic: {payload: 4096, timeout: 100 ms}  # a packet can wait tens of milliseconds under PFC alone

traffic:
  - incast: {name: congesting, senders: 32, size: 4 MB, start: 500 us, repeat: 3, period: 2 ms}
  - poisson:
      name: victims
      sizes: websearch
      load: 30%
      of: uplinks
      duration: 6 ms
      except_receivers_of: congesting
