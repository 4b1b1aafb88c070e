"""What Tofino cannot compute, its entries hold. Each test looks keys up in one table's entries."""

import random
import zlib
from collections import Counter
from itertools import combinations

import pytest

from tests.controller.tofino.support import (
    THREE_TIERS,
    controller_of,
    entries_of,
    fabric_of,
    look_up,
    rows_of,
)
from treadle_controller.entries import MulticastGroup
from treadle_controller.state import Listener
from treadle_controller.tofino.multicast import NOTE_ELSEWHERE
from treadle_controller.tofino.ternary import blocks, split_evenly
from treadle_core.wire.base import Queue
from treadle_core.wire.congestion import IsolationFlag, Trend


def test_blocks_are_aligned_and_make_up_exactly_their_range():
    for low, high in combinations(range(40), 2):
        found = list(blocks(low, high))
        assert [n for block in found for n in block] == list(range(low, high + 1))
        assert all(len(b).bit_count() == 1 and b.start % len(b) == 0 for b in found)


def test_shares_differ_by_one_at_most_and_leave_no_value_out():
    for count in range(1, 256):
        owned = split_evenly(count, 10)
        assert sorted(n for each in owned for block in each for n in block) == list(range(1024))
        sizes = [sum(map(len, each)) for each in owned]
        assert max(sizes) - min(sizes) <= 1
        assert all(block.start % len(block) == 0 for each in owned for block in each)


@pytest.mark.parametrize("spines", [2, 4, 8, 32])
def test_flows_with_consecutive_source_ports_each_take_another_spine(spines):
    shape = {"spines": spines, "leaves": 2, "hosts_per_leaf": 1}
    entries = entries_of(controller_of(fabric_of("tofino1-routing", shape)), "leaf1")
    [upwards] = [dict(row.params)["id"] for row in rows_of(entries, "routes") if not row.match]
    hashes = [zlib.crc32(b"from  to" + (49152 + n).to_bytes(2)) for n in range(spines)]
    rows = rows_of(entries, "next_hops")
    assert len({look_up(rows, group=upwards, hash=h)[1]["port"] for h in hashes}) == spines


def test_a_leafs_choice_of_spine_says_nothing_of_that_spines_choice_of_core():
    controller = controller_of(fabric_of("tofino1-routing", THREE_TIERS))
    leaf = controller.state.fabric.leaves[0]
    tables = []
    for name in (leaf.name, leaf.uplinks[0].peer.node):
        entries = entries_of(controller, name)
        [upwards] = [dict(row.params)["id"] for row in rows_of(entries, "routes") if not row.match]
        tables.append((rows_of(entries, "next_hops"), upwards))
    draw = random.Random(1)
    paths = Counter(
        tuple(look_up(rows, group=group, hash=flow)[1]["port"] for rows, group in tables)
        for flow in (draw.getrandbits(32) for _ in range(1000))
    )
    assert len(paths) == 4
    assert min(paths.values()) > 200


def test_a_route_is_written_before_those_that_cover_it():
    controller = controller_of(fabric_of("tofino1-routing", THREE_TIERS))
    routes = rows_of(entries_of(controller, controller.state.fabric.leaves[0].name), "routes")
    lengths = [row.match[0][1].length if row.match else 0 for row in routes]
    assert lengths == sorted(lengths, reverse=True)
    assert (lengths[0], lengths[-1]) == (32, 0)


@pytest.fixture(scope="module")
def three_tiers():
    return controller_of(fabric_of("tofino1-multicast", THREE_TIERS))


def child_of(switch, position):
    """Return the child above an endpoint, as a set, by the meaning of ids."""
    own = (switch.pod, switch.leaf)[: 3 - switch.tier]
    return 1 << position[len(own)] if position[: len(own)] == own else 0


def test_each_id_leads_to_its_own_child_or_elsewhere(three_tiers):
    fabric = three_tiers.state.fabric
    for name, switch in fabric.switches.items():
        entries = entries_of(three_tiers, name)
        sources, places = (rows_of(entries, t) for t in ("multicast_sources", "multicast_list_9"))
        for endpoint in fabric.endpoints.values():
            child = child_of(switch, fabric.layout.position_of(endpoint.id))
            assert look_up(sources, id=endpoint.id)[1].get("child", 0) == child
            found = look_up(places, id=endpoint.id, port=0)[1]
            assert found.get("child", 0) == child
            assert found.get("notes", NOTE_ELSEWHERE) == (0 if child else NOTE_ELSEWHERE)


def test_a_leaf_notes_the_place_that_names_the_host_on_the_ingress_port(three_tiers):
    fabric = three_tiers.state.fabric
    own, other = fabric.endpoint("h5"), fabric.endpoint("h6")
    port = fabric.spec.switches[own.switch].ports[own.port].device
    rows = rows_of(entries_of(three_tiers, own.switch), "multicast_list_9")
    assert look_up(rows, id=own.id, port=port)[1] == {"child": 0b010, "notes": 1 << 9}
    assert look_up(rows, id=other.id, port=port)[1] == {"child": 0b100, "notes": 0}


@pytest.mark.parametrize(
    ("tier", "pods", "leaves", "action", "notes"),
    [
        (1, 0b01, 0b01, "multicast_take_slots", 0),
        (1, 0b01, 0b11, "multicast_take_slots", NOTE_ELSEWHERE),
        (1, 0b11, 0b01, "multicast_take_slots", NOTE_ELSEWHERE),
        (1, 0b10, 0b01, None, None),
        (1, 0b01, 0b10, None, None),
        (2, 0b01, 0b10, "multicast_take_leaves", 0),
        (2, 0b11, 0b10, "multicast_take_leaves", NOTE_ELSEWHERE),
        (2, 0b10, 0b11, None, None),
        (3, 0b10, 0b10, "multicast_take_pods", 0),
    ],
)
def test_a_block_is_read_by_the_switches_that_it_takes_in(
    three_tiers, tier, pods, leaves, action, notes
):
    switches = three_tiers.state.fabric.switches.values()
    first = next(s for s in switches if s.tier == tier and not s.pod and not s.leaf)
    rows = rows_of(entries_of(three_tiers, first.name), "multicast_blocks")
    windows = {"pod_window": 0, "leaf_window": 0, "slot_window": 0}
    found, params = look_up(rows, pods=pods, leaves=leaves, **windows)
    assert (found, params.get("notes")) == (action, notes)


def test_every_entropy_has_the_uplink_that_the_v1model_plan_gives_it():
    controller = controller_of(fabric_of("tofino1-multicast", {"spines": 7}))
    planned = rows_of(controller.plan.entries("leaf1"), "multicast_uplinks")
    rows = rows_of(entries_of(controller, "leaf1"), "multicast_uplinks")
    for entropy in range(1024):
        wanted = look_up(planned, bucket=entropy * 7 >> 10)
        assert look_up(rows, entropy=0x5_5400 | entropy) == wanted


def test_any_set_of_children_is_covered_and_one_or_two_exactly():
    fabric = fabric_of("tofino1-multicast", {"kind": "single", "hosts_per_leaf": 19})
    [(name, spec)] = fabric.spec.switches.items()
    entries = entries_of(controller_of(fabric), name)
    groups = {each.id: each for each in entries if isinstance(each, MulticastGroup)}
    rows, draw = rows_of(entries, "multicast_downlinks"), random.Random(1)
    for size in [1, 2, 3, 5, 19] * 20:
        children = draw.sample(range(19), size)
        _, params = look_up(rows, children=sum(1 << child for child in children))
        if "port" in params:
            reached = {spec.ports[params["port"]].device}
        else:
            reached = {replica.port for replica in groups[params["group"]].replicas}
        wanted = {spec.ports[child + 1].device for child in children}
        assert reached == wanted if size <= 2 else reached >= wanted
        assert len(reached) <= 3 * size


def test_a_detour_leaves_by_a_child_whose_link_works_and_entropy_spreads_them():
    controller = controller_of(fabric_of("tofino1-multicast"))
    carriers = rows_of(entries_of(controller, "spine1"), "multicast_carriers")
    ports = [port.number for port in controller.state.fabric.switch("spine1").downlinks]
    for dead in range(1 << len(ports)):
        chosen = {look_up(carriers, entropy=n, dead=dead)[1].get("port") for n in range(8)}
        assert chosen == ({port for n, port in enumerate(ports) if not dead >> n & 1} or {None})
    assert not rows_of(entries_of(controller, "leaf1"), "multicast_carriers")


def test_a_queue_is_sampled_from_its_threshold_with_a_timer_for_each_doubling():
    fabric = fabric_of("tofino2-routing", telemetry={"queue_depth": 100 * 176})
    rows = rows_of(entries_of(controller_of(fabric, listener=Listener()), "leaf1"), "queue_filter")
    depths = (0, 99, 100, 127, 128, 255, 256, 2**19 - 1)
    levels = [look_up(rows, depth=depth)[1].get("level") for depth in depths]
    assert levels == [None, None, 0, 0, 1, 1, 2, 7]


def test_a_curves_steps_follow_the_planned_line():
    ecn = {"low": "300 kB", "high": "3 MB", "chance": 1, "gap": "150 us"}
    controller = controller_of(fabric_of("tofino1-routing", congestion={"ecn": ecn}))
    entries = entries_of(controller, "leaf1")
    steps = rows_of(entries, "marking_curves")
    planned = [
        r for r in rows_of(controller.plan.entries("leaf1"), "marking") if ("port", 1) in r.match
    ]
    assert len(planned) == 3
    for row in planned:
        line = dict(row.params)
        low, high = line["low"], line["high"]
        curve = look_up(rows_of(entries, "marking"), **dict(row.match))[1]["curve_id"]
        assert look_up(steps, curve=curve, depth=low)[0] is None
        for depth in (high + 1, 2**19 - 1):
            action, params = look_up(steps, curve=curve, depth=depth)
            assert action == "mark_for_certain"
            assert bool(params["minus_gap"]) == (depth <= line["spaced"])
        top = (high - low) * line["slope"] / 2**16
        for depth in range(low + 1, high + 1, 37):
            chance = look_up(steps, curve=curve, depth=depth)[1]["chance"]
            assert chance == pytest.approx((depth - low) * line["slope"] / 2**16, abs=top / 32 + 1)


def test_a_ladder_has_the_planned_bars_and_trends():
    controller = controller_of(fabric_of("tofino1-routing"))
    planned, entries = controller.plan.entries("leaf1"), entries_of(controller, "leaf1")
    port = look_up(rows_of(planned, "watched_ports"), port=1)[1]
    ladder = look_up(rows_of(entries, "watched_ports"), port=1)[1]["ladder_id"]

    def at(queue, depth):
        return look_up(rows_of(entries, "queue_depths"), ladder=ladder, queue=queue, depth=depth)[1]

    for bar in rows_of(planned, "isolation_bars"):
        depth, recent = dict(bar.match)["depth"].low, dict(bar.params)["recent_bytes"]
        below, there = at(Queue.DATA, depth - 1), at(Queue.DATA, depth)
        assert below.get("recent_bytes") != there["recent_bytes"] == recent
    for flag, queue, edge in (
        (IsolationFlag.HAS_BACKLOG, Queue.CONGESTING, 1),
        (IsolationFlag.IS_LONG, Queue.CONGESTING, port["long"]),
        (IsolationFlag.IS_SURGING, Queue.CONGESTING, port["surge"]),
        (IsolationFlag.IS_SURGING, Queue.DATA, port["flooded"]),
    ):
        assert [at(queue, depth)["flags"] & flag for depth in (edge - 1, edge)] == [0, flag]

    def found(growth):
        rows = rows_of(entries, "queue_trends")
        return look_up(rows, ladder=ladder, growth=growth % 2**32)[1]["found"]

    step, leap = port["step"], port["leap"]
    assert [found(growth) for growth in (-step - 1, -step, 0, leap, leap + 1)] == [
        Trend.DRAINING,
        *[Trend.HOLDING] * 3,
        Trend.SURGING,
    ]


def test_a_trees_two_parities_have_copies_of_their_own_and_its_children_wait_for_each_other():
    controller = controller_of(fabric_of("tofino1-aggregation"), ["h1", "h3", "h4"], ["h1", "h2"])
    entries = entries_of(controller, "leaf1")
    trees = [dict(row.params) for row in rows_of(entries, "aggregation_trees")]
    copies = [tree["first_copy"] + slot for tree in trees for slot in range(tree["slots"])]
    assert len(copies) == len(set(copies)) > 0
    rows = [row for row in rows_of(entries, "aggregation_ports") if row.params]
    bits = {(dict(row.params)["child"], dict(row.params)["siblings"]) for row in rows}
    assert bits == {(0b01, 0b10), (0b10, 0b01)}
