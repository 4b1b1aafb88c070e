# 10,000 concurrent flows into ten hosts, among WebSearch flows.
version: 1
name: many-flows
fabric: oversubscribed.yaml
nic: {payload: 4096, timeout: 100 ms}

traffic:
  - incast:
      name: congesting
      receivers: 10
      senders: 50
      flows_per_sender: 20
      size: 32 kB
      start: 200 us
  - poisson:
      name: victims
      sizes: websearch
      load: 30%
      of: uplinks
      duration: 2.5 ms
      except_receivers_of: congesting
