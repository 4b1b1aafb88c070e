"""What the policies choose, and what the timeline makes of it."""

from dataclasses import replace

import pytest

from tests.support.checkout import ROOT
from tests.support.queues import TERABYTE_S, fabric, job, queue_of
from treadle_controller.fabric import load_fabric
from treadle_core.errors import TreadleError
from treadle_lab.bench.wan.packet_copies import PacketTransport
from treadle_lab.bench.wan.placement_bound import least_mean_completion_s
from treadle_lab.placement.model import Decision, Replica
from treadle_lab.placement.policies import FIXED, policy_named
from treadle_lab.placement.routes import fair_rates, wan_routes
from treadle_lab.placement.timeline import run
from treadle_lab.placement.workloads import FAMILIES, generate

every_policy = pytest.mark.parametrize("policy", FIXED)


def placed(queue, policy):
    return {each.job.name: each for each in run(queue, policy_named(policy)).jobs}


def short(family, jobs=50):
    queue = generate(family, 2, seed=1)
    return replace(queue, actual_s=dict(list(queue.actual_s.items())[:jobs]))


@every_policy
@pytest.mark.parametrize(("size", "site"), [("1 TB", "b"), ("3 TB", "a")])
def test_a_job_goes_to_a_faster_site_only_if_that_pays_for_the_copy(policy, size, site, tmp_path):
    queue = queue_of(
        tmp_path,
        sites={"a": {"gpus": 8}, "b": {"gpus": 8, "speed": 2}},
        datasets={"d": {"size": size, "at": "a"}},
        jobs=[job("one", data="d")],
    )
    one = placed(queue, policy)["one"]
    assert one.site.name == site
    assert one.end_s == pytest.approx(TERABYTE_S + 1800 if site == "b" else 3600)


@every_policy
def test_a_job_stays_with_its_data_while_the_link_is_loaded(policy, tmp_path):
    """Its copy pays alone, and not at half the rate."""
    keys = {
        "sites": {"a": {"gpus": 8}, "b": {"gpus": 64, "speed": 2}},
        "datasets": {"d": {"size": "1.5 TB", "at": "a"}, "large": {"size": "9 TB", "at": "a"}},
    }
    small = job("small", data="d", arrival="1 min")
    assert placed(queue_of(tmp_path, **keys, jobs=[small]), policy)["small"].site.name == "b"
    both = queue_of(tmp_path, **keys, jobs=[job("wide", 32, data="large"), small])
    assert placed(both, policy)["small"].site.name == "a"


@every_policy
@pytest.mark.parametrize(
    ("costs", "site"),
    [
        (None, "a"),
        ({"job_hour": 100}, "a"),
        ({"job_hour": 1}, "b"),
        ({"job_hour": 1, "carbon_tonne": 1000}, "c"),
    ],
)
def test_energy_and_carbon_count_as_much_as_the_file_says(policy, costs, site, tmp_path):
    figures = {"a": (2, 1, 500), "b": (1, 0.1, 500), "c": (1, 0.2, 10)}
    keys = "speed", "price_per_kwh", "carbon_g_per_kwh"
    sites = {
        name: {"gpus": 8, "watts_per_gpu": 500, **dict(zip(keys, each, strict=True))}
        for name, each in figures.items()
    }
    outcome = run(queue_of(tmp_path, sites=sites, costs=costs), policy_named(policy))
    speed, price, carbon = figures[site]
    assert outcome.jobs[0].site.name == site
    assert outcome.energy_cost == pytest.approx(4 / speed * price)
    assert outcome.carbon_kg == pytest.approx(4 / speed * carbon / 1000)


def test_greedy_backfills_and_moves_a_waiting_job_when_an_estimate_was_wrong(tmp_path):
    jobs = [
        job("late", 6, "1 h", actual="5 h"),
        job("early", 8, "2 h", actual="90 min"),
        job("wide"),
        job("narrow", 2, "10 min"),
    ]
    found = placed(queue_of(tmp_path, sites={s: {"gpus": 8} for s in "ab"}, jobs=jobs), "greedy")
    assert found["narrow"].start_s == 0
    assert (found["wide"].site.name, found["wide"].start_s) == ("b", 5400)


def test_the_solver_leaves_the_only_large_site_to_the_job_that_needs_it(tmp_path):
    sites = {"a": {"gpus": 16, "speed": 1.1}, "b": {"gpus": 8}}
    queue = queue_of(tmp_path, sites=sites, jobs=[job("narrow"), job("wide", 16)])
    starts_s = {policy: placed(queue, policy)["wide"].start_s for policy in FIXED}
    assert starts_s["solver"] == 0 < starts_s["greedy"] == starts_s["shortest-first"]


@every_policy
def test_more_jobs_than_a_schedule_holds_all_start_as_soon_as_they_can(policy, tmp_path):
    jobs = [job(f"j{n}", 1) for n in range(300)]
    found = placed(queue_of(tmp_path, sites={"a": {"gpus": 100}}, jobs=jobs), policy)
    assert (
        sorted(each.start_s for each in found.values()) == [0] * 100 + [3600] * 100 + [7200] * 100
    )


@every_policy
@pytest.mark.parametrize("family", FAMILIES)
def test_every_job_runs_once_with_its_data_and_within_its_sites_gpus(policy, family):
    queue = short(family)
    outcome, cluster = run(queue, policy_named(policy)), queue.cluster
    assert sorted(e.job.name for e in outcome.jobs) == sorted(j.name for j in queue.actual_s)
    copied_s = {each.replica: each.end_s for each in outcome.copies if each.is_finished}
    for each in outcome.jobs:
        replica = Replica(each.job.dataset, cluster.sites.index(each.site))
        had_it = replica.site in cluster.datasets[replica.dataset].sites
        assert each.start_s >= max(each.job.arrival_s, 0 if had_it else copied_s[replica])
        beside = [o for o in outcome.jobs if o.start_s <= each.start_s < o.end_s]
        assert sum(o.job.gpus for o in beside if o.site == each.site) <= each.site.gpus
    assert least_mean_completion_s(queue) < outcome.mean_completion_s


@every_policy
def test_no_choice_depends_on_a_later_arrival(policy):
    whole, first = short("data"), short("data", 30)
    cut_s = list(whole.actual_s)[30].arrival_s
    before = [
        [(e.job.name, e.site, e.start_s) for e in placed(q, policy).values() if e.start_s < cut_s]
        for q in (whole, first)
    ]
    assert before[0] == before[1] != []


def test_the_bound_counts_waiting_for_gpus(tmp_path):
    queue = queue_of(tmp_path, jobs=[job(name) for name in "xyz"])
    assert least_mean_completion_s(queue) == pytest.approx(7200, rel=0.01)


@pytest.mark.parametrize(
    ("decide", "error"),
    [
        (lambda state: Decision({}, {}), "starts no job and no copy"),
        (lambda state: Decision(dict.fromkeys(state.waiting, 0), {}), "cannot start two in a"),
        (lambda state: Decision({state.waiting[0]: 1}, {}), "cannot start one in b"),
        (lambda state: Decision({}, {Replica(0, 0): 1}), "must copy d from where it is"),
    ],
)
def test_a_policy_cannot_do_the_impossible(decide, error, tmp_path):
    queue = queue_of(
        tmp_path,
        sites={site: {"gpus": 8} for site in "ab"},
        datasets={"d": {"size": "1 TB", "at": "a"}},
        jobs=[job("one", data="d"), job("two")],
    )
    with pytest.raises(TreadleError, match=error):
        run(queue, decide)


def test_what_a_slow_copy_leaves_of_a_link_goes_to_the_others():
    one, two = ("a", "b"), ("b", "c")
    assert fair_rates([{one: 1}, {one: 1, two: 4}]) == pytest.approx([0.75, 0.25])


def test_parallel_links_and_equal_paths_add_up(tmp_path):
    routes = wan_routes(load_fabric(ROOT / "topologies/two-sites.yaml"), ["west", "east"])
    assert 0.9 * 100e6 < 8 * fair_rates([routes[0, 1]])[0] < 100e6
    ring = queue_of(tmp_path, fabric=fabric(["ab", "bc", "cd", "da"])).cluster.fabric
    assert fair_rates([wan_routes(ring, "ac")[0, 1]]) == pytest.approx([2e12 / TERABYTE_S])


def test_copies_share_a_link_in_the_model_as_packets_do(tmp_path):
    queue = queue_of(
        tmp_path,
        sites={"a": {"gpus": 0}, "b": {"gpus": 0}, "c": {"gpus": 16}},
        datasets={"far": {"size": "1 TB", "at": "a"}, "near": {"size": "2 TB", "at": "b"}},
        jobs=[job("one", data="far"), job("two", data="near")],
    )
    model, packets = (
        [each.end_s / TERABYTE_S for each in run(queue, policy_named("greedy"), transport).copies]
        for transport in (None, PacketTransport(queue.cluster, 2000, 100))
    )
    assert model == pytest.approx([2, 3])
    assert 0.9 < 3 / packets[1] <= 1, "the transport's target is 90% of a link"
    assert 0.4 < 1 / packets[0] < 0.6, "with unequal round trips, the shares are only near a half"
