# Bursts of 1 MB that are over before a CNP can slow them.
version: 1
name: microbursts
fabric: oversubscribed.yaml
nic: {payload: 4096, timeout: 100 ms}

traffic:
  - incast:
      name: congesting
      senders: 16
      size: 64 kB
      to: [h1, h17, h33, h49, h65, h81, h97, h113]
      repeat: 60
      period: 50 us
  - poisson:
      name: victims
      sizes: websearch
      load: 30%
      of: uplinks
      duration: 3 ms
      except_receivers_of: congesting
