"""Fabrics to experiment on: Mininet, the tour and benchmarks."""
