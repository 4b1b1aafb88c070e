"""Training jobs and their collectives, as workloads. See docs/training.md."""
