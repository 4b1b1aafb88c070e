"""Virtual time against ns3-datacenter's recorded completion times."""

import numpy as np
import pytest

from treadle_core.errors import TreadleError
from treadle_lab.bench import ns3

INCASTS = [case for case in ns3.CASES if case.traffic == "incast"]
WEBSEARCH = [case for case in ns3.CASES if case.traffic == "WebSearch"]


def gaps_percent(case, seeds):
    runs = [ns3.compare(case, seed, with_equal_overhead=False) for seed in seeds]
    median, p99 = ns3.summarise({case: runs}).targets
    return median.value, p99.value


@pytest.mark.parametrize("case", INCASTS, ids=str)
def test_an_incasts_median_and_p99_slowdown_are_within_15_percent_of_the_peers(case):
    assert all(gap <= 15 for gap in gaps_percent(case, ns3.SEEDS[:1]))


@pytest.mark.slow
@pytest.mark.parametrize("case", WEBSEARCH, ids=str)
def test_websearchs_median_and_p99_slowdown_are_within_15_percent_of_the_peers(case):
    assert all(gap <= 15 for gap in gaps_percent(case, ns3.SEEDS))


@pytest.mark.parametrize("case", ns3.CASES, ids=str)
def test_each_seed_draws_the_flows_that_the_peer_was_given(case):
    for seed in ns3.SEEDS:
        scenario = case.scenario(seed)
        assert ns3.digest_of(scenario) == case.recorded("flows_sha256", seed)
        assert len(scenario.schedule) == len(case.recorded("completion_ns", seed)) >= 200


def test_other_flows_than_the_peers_are_refused():
    with pytest.raises(TreadleError, match="other flows than ns3-datacenter was given"):
        INCASTS[0].scenario(1, {"traffic.0.incast.jitter": "6 us"})


def test_a_gap_in_the_tail_misses_the_target_even_when_we_are_faster():
    peers = np.array([2.0] * 950 + [10.0] * 50)
    slowdowns = {"Treadle": np.where(peers > 2, 8, 2.2), "peer": peers}
    comparison = ns3.Comparison(np.full(1000, 10**6), slowdowns, 0, 0)
    targets = ns3.summarise({INCASTS[0]: [comparison]}).targets
    assert [(each.value, each.met) for each in targets] == [(10, True), (20, False)]
