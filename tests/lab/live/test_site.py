"""A lab with tenants, routers, a bond and IPv6, which follows one `apply` after another."""

import json
import signal
import sys
from contextlib import contextmanager, suppress
from functools import partial

import pytest

from tests.ptf.site import DUAL_STACK, OUTSIDE
from tests.support.commands import Treadle
from tests.support.waiting import eventually
from treadle_controller.fabric import FabricSpec, build_fabric, leaf_spine
from treadle_core.client import UnreachableError
from treadle_core.errors import TreadleError
from treadle_lab.bench.site.flows import Flows, running
from treadle_lab.chips import device_ports, lab_profile
from treadle_lab.live.cabling import changed_config, paced
from treadle_lab.live.ranks import hosts_for_run
from treadle_lab.live.record import LabConfig
from treadle_lab.tour.hosts import toured_hosts

slow = pytest.mark.slow

BOTH_LINKS = {"db-eth0", "db-eth1"}


@pytest.fixture(scope="module")
def site(make_lab):
    return make_lab(DUAL_STACK)


@pytest.fixture
def lab(site):
    eventually(lambda: is_healthy(site))
    yield site
    if site.fabric.spec != DUAL_STACK.spec:
        apply(site, lambda _: None)


def is_healthy(lab):
    with suppress(UnreachableError):
        return (status := lab.client.get("status"))["ready"] and not status["links_down"]
    return False


def apply(lab, edit, **options):
    spec = DUAL_STACK.spec.model_dump(mode="json", exclude_unset=True)
    edit(spec)
    body = FabricSpec.model_validate(spec).model_dump(mode="json", exclude_unset=True)
    return lab.client.request("PUT", "fabric", body, **{"allow_outage": True, **options})


def answers(lab, node, target, *options):
    ping = "ping", "-c", "1", "-i", "0.2", "-w", "2"  # it asks again until one is answered
    return not lab.run(node, *ping, *options, target).returncode


def link_of(lab, node):
    return json.loads(lab.run(node, "ip", "-json", "link", "show", f"{node}-eth0").stdout)[0]


def both_ways(one, other):
    pairs = (one, other), (other, one)
    return [
        Flows(a, str(address), [b], period_s=0.01)
        for a, b in pairs
        for address in DUAL_STACK.attached[b].addresses
    ]


def bond_loses_nothing(lab):
    with running(lab, *(flows := both_ways("db", "c"))):
        is_answered = answers(lab, "db", "c")
    return is_answered and not any(each.lost for each in flows)


def links_down(lab):
    return {each["a"]: each["problem"] for each in lab.client.get("status")["links_down"]}


@contextmanager
def stopped(send_signal):
    send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        send_signal(signal.SIGCONT)


@slow
def test_a_bond_uses_both_its_leaves(site):
    eventually(lambda: site.bond_links("db") == BOTH_LINKS)


@slow
def test_hosts_reach_each_other_the_outside_and_a_prefix_behind_a_host(lab):
    for target in ("10.0.3.1", "fd00::3", "db", "edge1", OUTSIDE, "2001:db8::9"):
        assert answers(lab, "a", target), target
    assert answers(lab, "edge1", "10.0.1.1", "-I", OUTSIDE)
    assert answers(lab, "red1", "10.8.0.1")
    assert not answers(lab, "a", "10.0.9.9")  # a router does not answer for private addresses
    assert (link_of(lab, "a")["mtu"], link_of(lab, "edge1")["mtu"]) == (9000, 1500)


@slow
def test_a_name_never_leads_to_another_tenants_host_with_the_same_address(lab):
    assert lab.run("blue2", "getent", "hosts", "10.9.0.1").stdout.split() == ["10.9.0.1", "blue1"]
    assert lab.run("red2", "getent", "hosts", "10.9.0.1").stdout.split() == ["10.9.0.1", "red1"]
    assert lab.run("blue2", "getent", "hosts", "red1").returncode


@slow
def test_a_push_goes_to_no_other_host_with_the_named_ones_address(lab):
    def push(sender, to):
        done = lab.run(sender, sys.executable, "-m", "treadle_cli", "push", __file__, "--to", to)
        assert done.returncode, "nothing receives"
        return " ".join(done.stderr.split())

    assert "blue2 is in the tenant blue, which this host cannot reach" in push("red1", "blue2")
    assert push("red1", "all").endswith("did not reach red2, nas")


@slow
def test_a_bond_outlives_either_link_either_leaf_and_a_leafs_uplinks(lab):
    all_arrive = partial(bond_loses_nothing, lab)
    lab.set_link("db", "leaf1", up=False)
    eventually(all_arrive)
    lab.set_link("db", "leaf1", up=True)
    for up in (False, True):  # db keeps its carrier, and leaf1 has nowhere to send
        for spine in ("spine1", "spine2"):
            lab.set_link("leaf1", spine, up=up)
        eventually(all_arrive)
    eventually(lambda: is_healthy(lab))
    lab.set_power("leaf2", on=False)
    eventually(all_arrive)
    assert "NO-CARRIER" in link_of(lab, "b")["flags"]
    with pytest.raises(TreadleError, match="leaf2 is off"):
        lab.set_link("b", "leaf2", up=True)
    lab.set_power("leaf2", on=True)
    eventually(lambda: answers(lab, "b", "c"))


@slow
def test_a_router_that_falls_silent_with_its_carrier_on_loses_its_traffic_to_the_other(lab):
    def exits():
        with running(lab, flows := Flows("c", OUTSIDE, ["edge1", "edge2"], period_s=0.02)):
            answers(lab, "c", "a")
        return not flows.lost and [bool(share) for share in flows.shares]

    assert exits() == [True, True]
    lab.set_loss("edge1", "leaf1", 100)
    eventually(lambda: exits() == [False, True])
    eventually(lambda: "edge1, the next hop of a" in Treadle(lab.files.home).run("status")[1])
    lab.set_loss("edge1", "leaf1", 0)
    eventually(lambda: exits() == [True, True])


@slow
@pytest.mark.parametrize(
    "ways",
    [[("db", "leaf1")], [("leaf1", "db")], [("spine1", "leaf1"), ("spine2", "leaf1")]],
    ids=["from the host", "to the host", "the uplinks"],
)
def test_a_bond_leaves_a_silent_way_and_returns_to_it_with_no_controller(lab, ways):
    with stopped(partial(lab.signal, "controller")):
        lab.set_silent(ways, silent=True)
        eventually(lambda: lab.bond_links("db") == {"db-eth1"})
        eventually(lambda: bond_loses_nothing(lab))
        lab.set_silent(ways, silent=False)
        eventually(lambda: lab.bond_links("db") == BOTH_LINKS)


@slow
def test_a_leaf_that_hangs_is_not_used_again_until_it_has_its_tables(lab):
    lab.hang_switch("leaf1")
    eventually(lambda: links_down(lab).get("db:0") == "its host gets no answer")
    with stopped(partial(lab.signal, "controller")):
        lab.restart_switch("leaf1")
        eventually(lambda: bond_loses_nothing(lab))
        assert lab.bond_links("db") == {"db-eth1"}
    eventually(lambda: lab.bond_links("db") == BOTH_LINKS)


@slow
def test_a_bond_whose_watcher_gets_no_cpu_raises_an_alert_and_is_not_cut_off(lab):
    def signal_watcher(number):
        pid = (lab.files.run / "db.bond").read_text().strip()
        assert not lab.run("db", "sh", "-c", f"kill -s {number.name[3:]} -- -{pid}").returncode

    def unwatched():
        alerts = lab.client.get("health")["alerts"]
        return [each["subject"] for each in alerts if each["kind"] == "unwatched_bond"]

    assert not unwatched()
    with stopped(signal_watcher):
        eventually(lambda: bond_loses_nothing(lab))
        assert not links_down(lab)
        eventually(lambda: unwatched() == ["db"])
        lab.set_link("db", "leaf1", up=False)
        eventually(lambda: bond_loses_nothing(lab))
        lab.set_link("db", "leaf1", up=True)
    eventually(lambda: not unwatched())


@slow
def test_a_leaf_that_comes_back_knows_of_a_link_that_was_cut_before(lab):
    lab.set_link("c", "leaf3", up=False)
    lab.set_power("leaf3", on=False)
    lab.set_power("leaf3", on=True)
    eventually(lambda: [k["a"] for k in lab.client.get("status")["links_down"]] == ["c:0"])
    assert "no carrier" in lab.client.get("status")["links_down"][0]["problem"]
    lab.set_link("c", "leaf3", up=True)


@slow
def test_hosts_routers_switches_and_addresses_change_with_no_loss_to_others(lab):
    def edit(spec):
        spec["switches"]["leaf4"] = {}
        spec["hosts"] |= {"a-long-new-name": {"ipv6": "fd00::99"}, "blue1": {"ip": "10.5.0.1"}}
        spec["hosts"]["b"] |= {"bond": True, "mac": "02:00:00:00:00:0b"}
        spec["routers"]["edge4"] = {"ip": "192.0.2.4", "mtu": 4000}
        del spec["hosts"]["blue2"]
        spec["links"] = [link for link in spec["links"] if "blue2" not in link["ends"]]
        new = "a-long-new-name leaf4", "leaf4 spine1", "leaf4 spine2", "b leaf3", "edge4 leaf1"
        spec["links"] += [{"ends": ends.split(), "rate": "100M"} for ends in new]

    interfaces = lab.run(None, "ls", "/sys/class/net").stdout
    apply(lab, edit, dry_run=True)
    with pytest.raises(TreadleError, match="would cut off"):
        apply(lab, edit, allow_outage=False)
    assert lab.run(None, "ls", "/sys/class/net").stdout == interfaces

    with (
        lab.spawn("blue2", ["sleep", "100"]) as doomed,
        running(lab, *(flows := both_ways("a", "c"))),
    ):
        apply(lab, edit)
        assert doomed.wait(10)
        for node in ("a-long-new-name", "b", "blue1", "edge4"):
            eventually(lambda node=node: answers(lab, node, "a"))
        assert link_of(lab, "b")["address"] == "02:00:00:00:00:0b"
        assert link_of(lab, "edge4")["mtu"] == 4000
        assert "100Mbit" in lab.run("b", "tc", "qdisc", "show", "dev", "b-eth1").stdout
        assert "10.9.0.1" not in lab.run("blue1", "ip", "address").stdout
        assert "no node is named" in Treadle(lab.files.home).run("lab", "exec", "blue2", "true")[2]
        lab.signal("controller", signal.SIGKILL)
        eventually(lambda: not is_healthy(lab))
        eventually(lambda: is_healthy(lab))
        assert answers(lab, "a", "a-long-new-name")
        apply(lab, lambda _: None)
    assert [each.lost for each in flows] == [0] * len(flows)
    assert lab.run(None, "ls", "/sys/class/net").stdout == interfaces
    eventually(lambda: answers(lab, "blue2", "blue1"))


@slow
def test_the_mtu_follows(lab):
    apply(lab, lambda spec: spec.update(mtu=9216))
    assert answers(lab, "a", "10.0.3.1", "-M", "do", "-s", "9188")
    apply(lab, lambda spec: spec.update(mtu=2000))
    assert link_of(lab, "db")["mtu"] == 2000


def test_the_tour_and_a_run_on_all_hosts_keep_to_one_tenant():
    assert hosts_for_run("all", DUAL_STACK) == ["a", "b", "c", "db"]
    assert hosts_for_run("blue", DUAL_STACK) == ["blue1", "blue2"]
    assert hosts_for_run("nas,red1", DUAL_STACK) == ["nas", "red1"]
    with pytest.raises(TreadleError, match="blue2 cannot reach red1"):
        hosts_for_run("red1,blue2", DUAL_STACK)
    assert [each.name for each in toured_hosts(DUAL_STACK)] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("spec", "problem"),
    [(leaf_spine(2, 3, 2), "the new cable"), (leaf_spine(2, 3, 1, mtu=4000), "MTU from 1500")],
)
def test_bmv2_refuses_what_it_was_not_started_with_but_takes_back_what_it_was(spec, problem):
    first = build_fabric(leaf_spine(2, 3, 1))
    config = LabConfig(paced(first, "bmv2"), "bmv2")
    config = changed_config(config, build_fabric(leaf_spine(1, 3, 1)))
    with pytest.raises(TreadleError, match=problem):
        changed_config(config, build_fabric(spec))
    assert "spine2" in changed_config(config, first).state().fabric.switches


def test_a_chip_keeps_its_device_ports_when_it_gets_more():
    profile = lab_profile("tofino1-aggregation")
    links = [["new", "leaf1"]]
    specs = leaf_spine(2, 2, 2), leaf_spine(2, 2, 2, hosts=["new"], links=links)
    old, new = (build_fabric(spec).switches["leaf1"] for spec in specs)
    before = device_ports(old, profile).devices
    after = device_ports(new, profile, kept=before).devices
    assert after.items() > before.items()
    assert len(set(after.values())) == len(after)
    assert all(after[port.number] < 128 for port in new.downlinks)
