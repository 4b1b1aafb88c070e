"""Runs one peer's scenario as `treadle sim` would, and prints how much virtual time passed."""

import sys

from treadle_core.memory import exit_without_collecting, gc_relaxed

if __name__ == "__main__":
    exit_without_collecting()
    with gc_relaxed():
        from treadle_lab.bench.peers.simulators import run_scenario_of
    with gc_relaxed():
        print(run_scenario_of(sys.argv[1]))
