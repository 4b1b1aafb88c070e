# A morning's jobs for three sites. Try: treadle place examples/queue.yaml
fabric:   # or the name of a fabric file that has `sites`
  switches: [oslo, paris, dublin]
  hosts: [store1, store2, store3]
  sites: {oslo: [oslo], paris: [paris], dublin: [dublin]}
  links:
    - [store1, oslo]
    - [store2, paris]
    - [store3, dublin]
    - {ends: [oslo, paris], rate: 10G, delay: 9 ms, loss: 0.1%}
    - {ends: [paris, dublin], rate: 40G, delay: 6 ms}

sites:
  oslo: {gpus: 64, speed: 0.6, watts_per_gpu: 400, price_per_kwh: 0.06, carbon_g_per_kwh: 30}
  paris: {gpus: 64, watts_per_gpu: 700, price_per_kwh: 0.14, carbon_g_per_kwh: 60}
  dublin: {gpus: 32, speed: 1.4, watts_per_gpu: 700, price_per_kwh: 0.25, carbon_g_per_kwh: 300}

costs: {job_hour: 10, carbon_tonne: 80}   # an hour of one job's time, and a tonne of CO2

datasets:
  web: {size: 6 TB, at: paris}
  code: {size: 800 GB, at: [paris, dublin]}
  speech: {size: 2 TB, at: oslo}

jobs:
  - {name: pretrain, gpus: 64, duration: 6 h, data: web}
  - {name: ablation-1, gpus: 32, duration: 2 h, data: web}
  - {name: ablation-2, gpus: 32, duration: 2 h, actual: 2.5 h, data: web}
  - {name: tune-code, gpus: 16, duration: 40 min, data: code}
  - {name: transcribe, arrival: 10 min, gpus: 32, duration: 90 min, data: speech}
  - {name: evaluate, arrival: 30 min, gpus: 8, duration: 15 min, data: code}
  - {name: distil, arrival: 1 h, gpus: 32, duration: 1 h, data: speech}
  - {name: rollouts, arrival: 1 h, gpus: 16, duration: 45 min}
