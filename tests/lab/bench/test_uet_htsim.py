"""The simulator and the spraying NIC, held to the results of uet-htsim."""

import pytest

from treadle_lab.bench.spray import htsim

# With one path, the time depends on which flows the hashes bring together, so only the mean of many
# seeds compares. `treadle bench spray` runs the cases of 1,024 hosts.
SLOW = {"127 to 1", "permutation of 16, one path"}
CASES = [
    pytest.param(case, id=case.name, marks=[pytest.mark.slow] * (case.name in SLOW))
    for case in htsim.CASES
    if case.is_small or case.name in SLOW
]


@pytest.mark.parametrize("algorithm", htsim.ALGORITHMS)
@pytest.mark.parametrize("case", CASES)
def test_the_last_completion_is_within_a_tenth_of_the_peers(case, algorithm):
    seeds = htsim.peer_outcomes(case, algorithm)
    ours = {seed: htsim.measure(case, algorithm, seed) for seed in seeds}
    row = htsim.comparison(case, algorithm, ours)
    assert abs(row[htsim.GAP]) <= htsim.TOLERANCE_PERCENT, row
