"""Who reaches whom in a site, and what failures and changes cost."""

from itertools import product

import pytest

from tests.controller.site.probes import MS, Site
from tests.ptf.site import DUAL_STACK, OUTSIDE, address
from tests.support.profiles import on_each_architecture
from treadle_controller.changes.proposal import OutageError
from treadle_core.profiles import Feature

PLAIN, RED, BLUE = {"a", "b", "c", "db"}, {"red1", "red2"}, {"blue1", "blue2"}
ROUTERS = {"edge1", "edge2", "edge3"}
MAY_TALK = [PLAIN, RED | {"nas"}, BLUE, *(PLAIN | {router} for router in ROUTERS)]


@pytest.fixture(params=on_each_architecture(Feature.SITE, Feature.IPV6))
def site(request):
    return Site(DUAL_STACK, request.param)


def stream_everywhere(site):
    for version, outside in [(4, OUTSIDE), (6, "2001:db8::9")]:
        site.stream(f"plain {version}", "a", "b", version)
        site.stream(f"red {version}", "red1", "red2", version)
        site.stream(f"shared {version}", "nas", "red1", version)
        site.stream(f"to bond {version}", "c", "db", version)
        site.stream(f"out {version}", "c", outside, version)
        site.stream(f"in {version}", "edge3", "a", version, src=outside)


@pytest.mark.parametrize("version", [4, 6])
def test_each_address_leads_only_to_a_host_that_the_sender_may_reach(site, version):
    nodes = sorted(set().union(*MAY_TALK))
    for sender, name in product(nodes, nodes):
        site.send(f"{sender} {name}", sender, name, version)
    site.stop()
    for sender, name in product(nodes, nodes):
        visible = set().union(*(group for group in MAY_TALK if sender in group))
        expected = {each for each in visible if address(each, version) == address(name, version)}
        found = site.receivers(f"{sender} {name}")
        if sender in PLAIN and not expected:
            assert found <= ROUTERS, "only the default route may take it"
        elif sender != name:
            assert found == expected, f"{sender} to the address of {name}"


@pytest.mark.parametrize("leaf", ["leaf1", "leaf2"])
@pytest.mark.parametrize("fault", ["link", "leaf"])
def test_a_bond_and_a_border_lose_nothing_more_once_a_link_is_dead(site, leaf, fault):
    """With the controller stopped, so that only the switches can have repaired it."""
    site.control.stop()
    ports = DUAL_STACK.switches[leaf].ports
    for peer in (p.peer.node for p in ports if fault == "leaf" or p.peer.node[:2] in ("db", "ed")):
        site.network.set_carrier(leaf, peer, up=False)
    site.clock.run_for(MS // 10)
    for version, outside in [(4, OUTSIDE), (6, "2001:db8::9")]:
        site.stream(f"bond {version}", "c", "db", version)
        site.stream(f"out {version}", "c", outside, version)
    site.clock.run_for(MS)
    site.control.start()
    site.clock.run_for(5 * MS)
    assert site.stop() == {}


def test_links_that_come_back_are_used_again_with_no_loss(site):
    for peer in ("db", "edge1"):
        site.network.set_carrier("leaf1", peer, up=False)
    site.clock.run_for(5 * MS)
    stream_everywhere(site)
    for peer in ("db", "edge1"):
        site.network.set_carrier("leaf1", peer, up=True)
    site.clock.run_for(10 * MS)
    assert site.stop() == {}
    assert site.receivers("out 4") == {"edge1", "edge2"}
    assert site.network.between("leaf1", "db")[0].counters.packets > 0


def test_a_route_whose_routers_are_all_dead_gives_way_to_a_shorter_one(site):
    for leaf, router in [("leaf2", "edge2"), ("leaf3", "edge3")]:
        site.network.set_carrier(leaf, router, up=False)
    site.clock.run_for(5 * MS)
    site.send("out", "c", "198.51.100.1")
    assert site.stop() == {}
    assert site.receivers("out") == {"edge1"}


def test_a_leaf_is_drained_under_a_bond_with_no_loss_and_no_outage_for_it(site):
    controller = site.control.controller
    proposal = controller.propose(change := controller.change_to_drain("leaf1"))
    assert proposal.cut_off == ["a", "red1", "blue1"]
    site.stream("to bond", "c", "db")
    site.stream("from bond", "db", "c")
    site.stream("out", "c", OUTSIDE)
    site.control.change(lambda _: controller.adopt(change, site.clock.now_ns))
    site.clock.run_for(MS // 10)
    before = [site.network.between("leaf1", each)[0].counters.packets for each in ("db", "edge1")]
    site.clock.run_for(MS)
    assert before == [site.network.between("leaf1", e)[0].counters.packets for e in ("db", "edge1")]
    assert site.stop() == {}
    with pytest.raises(OutageError, match=r"cut off .*db\.1"):
        controller.propose(controller.change_to_drain("leaf2")).refuse_outage("that")


EDITS = {
    "a new tenant": lambda f: f["hosts"]["blue2"].update(tenant="green"),
    "a new exception": lambda f: f["shared"].update(b={"hosts": ["b"], "tenants": ["blue"]}),
    "a wider exception": lambda f: f["shared"]["storage"]["tenants"].append("default"),
    "another border": lambda f: f["routes"][0]["via"].append("edge3"),
    "one border": lambda f: f["routes"][0]["via"].pop(),
    "a first rule": lambda f: f.update(acl=[{"name": "ssh", "action": "deny", "protocol": "tcp"}]),
    "a smaller MTU": lambda f: f.update(mtu=1500),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS.keys())
def test_a_change_and_its_undoing_lose_no_packet_and_leave_the_same_tables(site, edit):
    controller = site.control.controller
    before = controller.state.fabric.spec.model_dump(mode="json", exclude_defaults=True)
    tables = {name: controller.plan.entries(name) for name in DUAL_STACK.switches}
    stream_everywhere(site)
    site.apply(edit)
    site.apply(lambda data: (data.clear(), data.update(before)))
    assert site.stop() == {}
    assert tables == {name: controller.plan.entries(name) for name in DUAL_STACK.switches}


def test_no_packet_meets_a_mixture_of_an_old_list_and_a_new_one(site):
    allowed = {"name": "a-to-b", "action": "permit", "source": "a", "destination": "b"}
    rest = {"name": "rest", "action": "deny", "source": "a"}
    site.apply(lambda f: f.update(acl=[allowed, rest]))
    site.stream("allowed", "a", "b")
    site.stream("denied", "a", "c")
    site.apply(lambda f: f["acl"].insert(0, {"name": "tcp", "action": "permit", "protocol": "tcp"}))
    assert site.stop() == {"denied": site.sent["denied"]}


def test_a_host_that_changes_tenant_is_never_in_neither_or_a_third(site):
    for sender in ("red1", "blue1"):
        site.stream(sender, sender, "10.9.0.2")
    site.stream("moving", "blue1", "b")
    site.apply(lambda f: f["hosts"]["blue1"].update(tenant="green"))
    site.stop()
    assert (site.receivers("red1"), site.receivers("moving")) == ({"red2"}, set())
    site.send("after", "blue1", "10.9.0.2")
    site.stop()
    assert site.receivers("after") == set()
