"""BGP's settings, and what a border accepts and announces."""

from dataclasses import replace
from ipaddress import ip_address

import pytest

from tests.controller.bgp.support import with_bgp
from treadle_controller.changes.difference import difference_between
from treadle_controller.fabric import load_fabric
from treadle_controller.fabric.export import to_yaml
from treadle_controller.fabric.tenants import tenancy_of
from treadle_controller.mechanisms.bgp import Bgp
from treadle_controller.mechanisms.bgp.policy import Path, announcements, policy_for
from treadle_controller.mechanisms.bgp.sessions import own_address, read_password, sessions_of
from treadle_controller.mechanisms.vrfs.borders import is_last_resort
from treadle_controller.mechanisms.vrfs.destinations import NOWHERE, lookup
from treadle_controller.mechanisms.vrfs.routes import IpPrefix
from treadle_controller.state import Listener, State
from treadle_core.errors import TreadleError
from treadle_core.profiles import EMBEDDED


def state_with(**edge1):
    return State(with_bgp(edge1=edge1), EMBEDDED, listener=Listener(port=506))


def refusal(state, prefix, *asns):
    return policy_for(state, "edge1").refusal(
        IpPrefix.parse(prefix), Path(1, 0, 0, asns or (64501,))
    )


def announced(state, version=4):
    return {str(each) for each in announcements(state, "edge1") if each.version == version}


@pytest.mark.parametrize(
    ("prefix", "asns", "reason"),
    [
        ("0.0.0.0/0", (), None),
        ("10.0.0.0/8", (), None),
        ("10.9.0.1/32", (), None),  # only other tenants have it
        ("127.0.0.0/8", (), "martian"),
        ("240.0.1.1/32", (), "martian"),
        ("198.18.0.1/32", (), "martian"),
        ("fe80::/64", (), "martian"),
        ("10.0.1.1/32", (), "own prefixes"),
        ("10.0.1.128/25", (), "own prefixes"),
        ("10.6.1.0/24", (), "own prefixes"),
        ("fd00::1/128", (), "own prefixes"),
        ("192.0.2.2/32", (), "another router"),
        ("192.0.2.3/32", (), "another router"),  # which speaks no BGP
        ("192.0.2.2/31", (), "another router"),
        ("192.0.2.101/32", (), "a border"),
        ("192.0.2.96/28", (), "a border"),
        ("2001:db8:2::/64", (), "a border"),
        ("192.0.2.1/32", (), None),
        ("192.0.2.0/25", (), None),  # its own link
        ("2001:db8::/32", (), None),
        ("8.8.8.0/24", (64501, 65000, 7), "the fabric's AS"),
        ("8.8.8.0/24", (7, 64501), "does not start"),
    ],
)
def test_by_default_a_router_may_send_all_but_martians_loops_and_what_is_ours(prefix, asns, reason):
    found = refusal(state_with(), prefix, *asns)
    assert reason in found if reason else found is None


def test_a_wide_prefix_takes_no_address_of_a_link_with_it():
    routes = [{"via": ["edge1"], "prefixes": [each]} for each in ("192.0.2.0/24", "2001:db8::/32")]
    state = replace(state_with(), documents={"bgp": {"routes": routes}})
    vrf, routers = tenancy_of(state.fabric).vrf_of["c"], state.fabric.routers

    def locator(address):
        return lookup(state, vrf, ip_address(address)).locator

    assert locator("192.0.2.9") == locator("2001:db8::9") == routers["edge1"].locator
    assert locator("192.0.2.2") == routers["edge2"].locator
    assert locator("192.0.2.102") == locator("2001:db8:2::2") == NOWHERE.locator


def test_the_first_rule_that_matches_applies_and_no_match_denies():
    state = state_with(accept=["deny 8.8.8.0/24", "8.0.0.0/8 ge 16 le 24", "0.0.0.0/0"])
    taken = ["0.0.0.0/0", "8.8.0.0/16", "8.8.9.0/24"]
    offered = [*taken, "8.8.8.0/24", "8.0.0.0/8", "8.8.9.0/25", "9.9.0.0/16", "::/0"]
    assert [each for each in offered if not refusal(state, each)] == taken


def test_only_the_hosts_that_a_router_may_reach_are_announced():
    hosts = {"10.0.1.1/32", "10.0.2.1/32", "10.0.3.1/32", "10.0.1.4/32"}
    assert announced(state_with()) == hosts | {"10.6.0.0/16"}
    assert announced(state_with(), 6) == {f"fd00::{n}/128" for n in (1, 2, 3, 4)}
    assert announced(state_with(announce="10.0.0.0/16 le 32")) == hosts
    summed = state_with(aggregates=["10.0.0.0/16", "10.9.0.0/16"])
    assert announced(summed) == {"10.0.0.0/16", "10.6.0.0/16"}
    assert "own prefixes" in refusal(summed, "10.0.200.0/24")
    by_another = replace(summed, fabric=with_bgp(edge2={"aggregates": "10.0.0.0/16"}))
    assert "own prefixes" in refusal(by_another, "10.0.200.0/24")


def test_a_border_that_is_drained_or_cut_off_takes_back_what_it_cannot_reach():
    state = state_with()
    drained = replace(state, drained=frozenset(["leaf1"]))
    uplinks = frozenset(port.link for port in state.fabric.switches["leaf1"].uplinks)
    assert announced(drained) == set()
    assert announced(cut_off := replace(state, down=uplinks)) == {"10.0.1.1/32", "10.0.1.4/32"}
    assert [is_last_resort(each, "edge1") for each in (state, drained, cut_off)] == [0, 1, 1]
    assert not is_last_resort(cut_off, "edge2")


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"a": {"asn": 1, "ip": "192.0.2.9"}}, "no router is named 'a'"),
        ({"edge3": {"asn": 1}}, "give the border's own address"),
        ({"edge1": {"asn": 65000}}, "external BGP only"),
        ({"edge1": {"asn": 23456}}, "not an AS number"),
        ({"edge1": {"asn": 1.10}}, "with no dot"),
        ({"edge1": {"ip": "10.0.1.1"}}, "a has the address 10.0.1.1"),
        ({"edge1": {"ip": "192.0.2.102"}}, "uses 192.0.2.102 too"),
        ({"edge1": {"accept": "10.0.0.0/8 le 4"}}, "matches nothing"),
        ({"edge1": {"accept": "10.0.0.0/8; }"}}, "is not a rule"),
        ({"edge1": {"hold_time": "1s"}}, "from 3 s"),
        ({"edge1": {"password_file": "secret"}}, "whole path"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(changes, problem):
    with pytest.raises((TreadleError, ValueError), match=problem):
        with_bgp(**changes)


def test_apply_names_a_new_neighbour_in_the_words_of_the_file():
    new = with_bgp(edge3={"asn": 7, "ip": "192.0.2.103", "hold_time": "9 s"})
    assert difference_between(with_bgp(), new).lines() == [
        "~ bgp.neighbours.edge3: not set to {asn: 7, ip: 192.0.2.103, hold_time: 9 s}"
    ]


def test_settings_read_back_as_they_were_written(tmp_path):
    multihop = {"router": "172.31.0.2", "controller": "172.31.0.1"}
    rules = ["deny 8.0.0.0/8 ge 25", "8.0.0.0/8 le 24", "9.0.0.0/8 ge 16 le 16", "::/0"]
    spec = with_bgp(edge1={"accept": rules, "hold_time": "9s", "multihop": multihop}).spec
    (tmp_path / "f.yaml").write_text(to_yaml(spec))
    assert load_fabric(tmp_path / "f.yaml").spec.bgp == spec.bgp


def test_each_replica_connects_from_the_address_that_its_own_machine_has():
    def address_among(*controller):
        state = state_with(multihop={"router": "172.31.0.2", "controller": controller})
        return str(own_address(next(sessions_of(state.fabric))))

    assert address_among("198.51.100.77", "127.0.0.1") == "127.0.0.1"
    with pytest.raises(TreadleError, match=r"list one of its own in `multihop\.controller`"):
        address_among("198.51.100.77")


def test_a_session_that_this_controller_could_not_run_is_refused(tmp_path):
    pytest.importorskip("exabgp")
    with pytest.raises(TreadleError, match="--report-port, or give `multihop`"):
        Bgp().check_live(replace(state_with(), listener=None))
    state = state_with(password_file=str(tmp_path / "password"))
    with pytest.raises(TreadleError, match="is missing"):
        Bgp().check_live(state)
    (tmp_path / "password").write_text("hunter2\nmore")
    with pytest.raises(TreadleError, match="must hold one line") as error:
        Bgp().check_live(state)
    assert "hunter2" not in str(error.value)
    (tmp_path / "password").write_text("\ufeffhunter 2 \r\n\r\n")
    assert read_password(str(tmp_path / "password")) == b"hunter 2"
