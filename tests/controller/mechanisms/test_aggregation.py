"""The trees, slots and groups that the controller gives to jobs."""

from collections import defaultdict
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle_controller.controller import Controller
from treadle_controller.entries import MulticastGroup
from treadle_controller.fabric import FabricSpec, build_fabric, leaf_spine
from treadle_controller.jobs import RankRequest
from treadle_controller.mechanisms.aggregation import Aggregation, Lease, stripes_of
from treadle_controller.mechanisms.aggregation.trees import find_trees
from treadle_controller.state import State
from treadle_core.errors import TreadleError
from treadle_core.profiles import PROFILES, VIRTUAL
from treadle_core.program import p4info_for
from treadle_core.wire.aggregation import AggregationGrant

LEAF_SPINE = build_fabric(leaf_spine())
FAT_TREE = build_fabric(FabricSpec(generate={"kind": "fat-tree", "leaves": 2}))


def controller_of(fabric=LEAF_SPINE, **profile):
    state = State(fabric, replace(VIRTUAL, **profile))
    return Controller(state, mechanisms=[Aggregation()])


def join(controller, name, hosts, **options):
    for rank, host in enumerate(hosts):
        endpoint = controller.state.fabric.endpoint(host)
        controller.join(RankRequest(name, rank, len(hosts), endpoint, options=options))
    return grant_of(controller, name)


def grant_of(controller, name):
    return AggregationGrant(**controller.roster(name).job.grants["aggregation"])


def trees_of(fabric, hosts, down=(), drained=()):
    links = frozenset(link for pair in down for link in fabric.links_between(*pair))
    state = State(fabric, VIRTUAL, links, frozenset(drained))
    return find_trees(state, map(fabric.endpoint, hosts), 16, 1)


def roots(trees):
    return sorted(name for tree in trees for name, branch in tree.items() if not branch.parent)


def hosts_below(fabric, tree, name):
    for port in map(fabric.switches[name].port_at.get, tree[name].children):
        if port.endpoint:
            yield port.endpoint.name
        else:
            assert tree[port.peer.node].parent == port.peer.port
            yield from hosts_below(fabric, tree, port.peer.node)


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (["h1", "h2"], ["leaf1"]),
        (["h1", "h3"], ["spine1", "spine2"]),
        (["h1", "h3", "h8"], ["core1", "core2", "core3", "core4"]),
    ],
)
def test_the_roots_are_all_the_lowest_switches_above_the_job(hosts, expected):
    assert roots(trees_of(FAT_TREE, hosts)) == expected


def test_a_dead_link_or_a_drained_spine_takes_a_root_away():
    assert roots(trees_of(LEAF_SPINE, ["h1", "h3"], down=[("leaf1", "spine1")])) == ["spine2"]
    assert roots(trees_of(LEAF_SPINE, ["h1", "h3"], drained=["spine2"])) == ["spine1"]


def test_a_link_that_the_job_does_not_use_leaves_its_trees_alone():
    hosts = ["h1", "h3"]
    assert trees_of(LEAF_SPINE, hosts, down=[("leaf4", "spine1")]) == trees_of(LEAF_SPINE, hosts)


def test_leaves_with_no_spine_in_common_are_joined_through_a_third_leaf():
    down = [("leaf1", "spine1"), ("leaf2", "spine2")]
    (tree,) = trees_of(LEAF_SPINE, ["h1", "h3"], down)
    assert len(tree) == 5


def test_two_leaves_back_to_back_make_a_tree():
    fabric = build_fabric(FabricSpec(generate={"kind": "back-to-back"}))
    assert roots(trees_of(fabric, ["h1", "h3"])) == ["leaf1"]


@settings(max_examples=200)
@given(
    st.sets(st.sampled_from(sorted(FAT_TREE.endpoints)), min_size=1),
    st.sets(st.sampled_from([link for link in FAT_TREE.links if link.a.port]), max_size=6),
)
def test_every_tree_reaches_each_host_once_over_links_that_are_up(hosts, down):
    for tree in trees_of(FAT_TREE, sorted(hosts), [(link.a.node, link.b.node) for link in down]):
        (root,) = roots([tree])
        assert sorted(hosts_below(FAT_TREE, tree, root)) == sorted(hosts)
        for name, branch in tree.items():
            assert (
                not branch.parent or FAT_TREE.switches[name].port_at[branch.parent].link not in down
            )


@settings(max_examples=30)
@given(st.data())
def test_jobs_that_come_and_go_never_share_a_slot_or_a_group(data):
    controller = controller_of(FAT_TREE)
    hosts = st.lists(st.sampled_from(sorted(FAT_TREE.endpoints)), min_size=2, unique=True)
    for step in range(10):
        if controller.rosters and data.draw(st.integers(0, 3)) == 0:
            controller.end_job(data.draw(st.sampled_from(sorted(controller.rosters))))
        slots = data.draw(st.integers(1, 1500))
        join(controller, f"job{step}", data.draw(hosts), aggregation_slots=slots)
        for switch in FAT_TREE.switches:
            entries = controller.plan.entries(switch)
            groups = {each.id for each in entries if isinstance(each, MulticastGroup)}
            slots, users = [], defaultdict(set)
            for row in (each for each in entries if not isinstance(each, MulticastGroup)):
                params = dict(row.params)
                if params["slots"]:
                    slots += range(params["first_slot"], params["first_slot"] + params["slots"])
                    users[params["group"]].add(dict(row.match)["job"])
            assert len(set(slots)) == len(slots)
            assert max(slots, default=0) < VIRTUAL.aggregation_slots
            assert len(slots) < VIRTUAL.aggregation_slots
            assert users.keys() == groups
            assert all(len(jobs) == 1 for jobs in users.values())


def test_a_job_gets_fewer_slots_then_none_and_takes_them_once_they_are_free():
    controller = controller_of(aggregation_slots=128)
    hosts = ["h1", "h3"]
    assert join(controller, "first", hosts, aggregation_slots=64).slots == 64
    assert join(controller, "second", hosts, aggregation_slots=64).slots == 32
    assert join(controller, "third", hosts, aggregation_slots=64).slots == 16
    fourth = join(controller, "fourth", hosts, aggregation_slots=64)
    assert (fourth.stripes, fourth.fallback) == (0, "leaf1 has too few free slots")

    controller.end_job("first")
    assert grant_of(controller, "fourth").fallback is None


@pytest.mark.parametrize("hosts", [["h1", "h2"], ["h1", "h3"], ["h1", "h3", "h8"]])
def test_a_job_that_asks_for_every_slot_leaves_as_many_as_it_takes(hosts):
    controller = controller_of(FAT_TREE)
    grants = [join(controller, f"job{n}", hosts, aggregation_slots=2048) for n in range(6)]
    assert [grant.slots for grant in grants] == [1024, 512, 256, 128, 64, 32]
    assert [grant_of(controller, f"job{n}") for n in range(6)] == grants
    assert join(controller, "modest", hosts).fallback is None


def test_a_job_that_outlives_the_others_grows_to_half_of_the_slots_and_no_more():
    controller = controller_of()
    for name in ("first", "second"):
        join(controller, name, ["h1", "h3"], aggregation_slots=2048)
    controller.end_job("first")
    controller.on_switch_reset()
    assert grant_of(controller, "second").slots == 1024


def test_a_new_job_does_not_move_the_epoch_of_another():
    controller = controller_of()
    join(controller, "first", ["h1", "h3"])
    before = controller.roster("first").job
    join(controller, "second", ["h2", "h3"])
    assert controller.roster("first").job == before
    second = controller.roster("second").job
    controller.end_job("first")
    assert controller.roster("second").job == second


@pytest.mark.parametrize("name", [n for n, p in PROFILES.items() if "aggregation" in p.features])
def test_no_profile_has_more_slots_than_the_p4(name):
    sizes = {each.preamble.name: each.size for each in p4info_for(PROFILES[name]).registers}
    assert 2 * PROFILES[name].aggregation_slots <= sizes["aggregation_seen"]


def test_an_ended_job_leaves_no_entries():
    controller = controller_of()
    join(controller, "job", ["h1", "h3"])
    assert controller.plan.entries("leaf1")
    controller.end_job("job")
    assert not any(controller.plan.entries(switch) for switch in LEAF_SPINE.switches)


def test_more_children_than_the_target_can_wait_for_means_fallback():
    grant = join(controller_of(aggregation_children=2), "job", ["h1", "h3", "h5"])
    assert "more than 2 children" in grant.fallback


@pytest.mark.parametrize("slots", [-1, 2049])
def test_an_impossible_number_of_slots_is_refused(slots):
    with pytest.raises(TreadleError, match="aggregation_slots must be from 0 to 2048"):
        join(controller_of(), "job", ["h1", "h3"], aggregation_slots=slots)


def test_a_job_keeps_its_packet_size_on_its_hosts_when_the_switches_change_theirs():
    controller = controller_of(aggregation_lanes=32)
    assert join(controller, "job", ["h1", "h3"]).stripes
    narrower = replace(controller.state, profile=replace(VIRTUAL, aggregation_lanes=16))
    grant = AggregationGrant(**Aggregation().grant(narrower, controller.roster("job").job))
    assert (grant.lanes, grant.stripes) == (32, 0)
    assert "began with packets of 32 elements" in grant.fallback


@pytest.mark.parametrize(
    ("asked", "granted"),
    [
        ((512, 64), (512, 64)),
        ((512, 2048), (512, 512)),
        ((1024, 64), (512, 64)),
        ((16, 1), (16, 2)),
    ],
)
def test_sparse_sums_get_slots_of_their_own_and_the_larger_request_gives_way(asked, granted):
    controller = controller_of()
    grant = join(
        controller, "job", ["h1", "h3"], aggregation_slots=asked[0], combine_slots=asked[1]
    )
    assert (grant.slots, grant.sparse["slots"]) == granted
    stripes = stripes_of(Lease(**grant.switches["leaf1"]))
    slots = [each.first_slot + slot for each in stripes for slot in range(each.slots)]
    assert sorted(slots) == list(range(sum(granted)))


def test_a_job_that_asks_for_no_sparse_sums_has_no_entry_for_them():
    grant = join(controller_of(), "job", ["h1", "h3"])
    assert grant.sparse is None
    assert not any(each.is_sparse for each in stripes_of(Lease(**grant.switches["leaf1"])))


def test_a_profile_without_sparse_sums_says_so_and_keeps_its_all_reduce():
    controller = controller_of(features=PROFILES["tofino2-full"].features)
    grant = join(controller, "job", ["h1", "h3"], combine_slots=64)
    assert (grant.fallback, grant.sparse["slots"]) == (None, 0)
    assert "has no sparse sums" in grant.sparse["fallback"]


def test_an_emulated_chip_gets_no_tree_whose_children_are_both_above_and_below_a_switch():
    pairs = ("leaf1", "spine1"), ("leaf2", "spine2")
    down = frozenset(link for pair in pairs for link in LEAF_SPINE.links_between(*pair))
    state = State(LEAF_SPINE, PROFILES["tofino2-collectives"], down)
    grant = join(Controller(state, mechanisms=[Aggregation()]), "job", ["h1", "h3", "h5"])
    assert grant.fallback == "the job's ports on leaf3 are in more than one pipe"


def with_mtu(mtu):
    return build_fabric(leaf_spine().model_copy(update={"mtu": mtu}))


@pytest.mark.parametrize(
    ("mtu", "options", "jumbo_slots"),
    [(8212, {}, 64), (8211, {}, 0), (9000, {"aggregation_slots": 128}, 16)]
    + [(9000, {"aggregation_slots": slots}, 0) for slots in (127, 0)],
)
def test_jumbo_packets_need_room_in_the_mtu_and_in_the_slots(mtu, options, jumbo_slots):
    controller = controller_of(with_mtu(mtu), sums_jumbo_packets=True)
    assert join(controller, "job", ["h1", "h3"], **options).jumbo_slots == jumbo_slots


@pytest.mark.parametrize(("first", "then"), [(1500, 9000), (9000, 1500)])
def test_a_job_has_no_jumbo_packets_once_the_mtu_has_changed(first, then):
    controller = controller_of(with_mtu(first), sums_jumbo_packets=True)
    join(controller, "job", ["h1", "h3"])
    changed = State(with_mtu(then), controller.state.profile)
    assert "jumbo" not in Aggregation().grant(changed, controller.roster("job").job)


@pytest.mark.parametrize(("keeps", "expected"), [(True, ["b"]), (False, ["a", "b"])])
def test_a_join_regrants_the_other_jobs_only_for_a_mechanism_that_needs_it(keeps, expected):
    asked = []

    class Counting(Aggregation):
        keeps_grants = keeps

        def grant(self, state, job):
            asked.append(job.name)
            return super().grant(state, job)

    controller = Controller(State(LEAF_SPINE, VIRTUAL), mechanisms=[Counting()])
    first = join(controller, "a", ["h1", "h3"])
    asked.clear()
    join(controller, "b", ["h2", "h4"])
    assert (asked, grant_of(controller, "a")) == (expected, first)
