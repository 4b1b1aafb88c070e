"""Places a queue of jobs across sites, by free GPUs, the data's place, WAN load and energy.

queue = load_queue("examples/queue.yaml")
outcome = run(queue, policy_named("solver"))
"""
