"""A site's sections of the fabric file, and what `topo check` and `apply` say of them."""

import pytest

from tests.ptf.site import DUAL_STACK
from treadle_controller.changes.difference import difference_between
from treadle_controller.check import check
from treadle_controller.controller import Controller
from treadle_controller.fabric import build_fabric, load_fabric
from treadle_controller.fabric.draw import draw
from treadle_controller.fabric.export import explicit_spec, to_yaml
from treadle_controller.fabric.exporters import WRITERS
from treadle_controller.fabric.numbering import numbering_of
from treadle_controller.plan import plan
from treadle_controller.state import State
from treadle_core.errors import TreadleError
from treadle_core.profiles import BMV2, EMBEDDED, profile_named

GOOD = """\
switches: [leaf1, leaf2, spine1, spine2]
hosts:
  db: {tenant: red, bond: true, ipv6: "fd00:7::11"}
  web: {tenant: red, ip: 10.9.0.1}
  shop: {tenant: blue, ip: 10.9.0.1}
  nas:
routers:
  edge: {ip: 192.0.2.1}
links:
  - [db, leaf1]
  - [db, leaf2]
  - [web, leaf1]
  - [shop, leaf2]
  - [nas, leaf2]
  - [edge, leaf1]
  - [leaf1, spine1]
  - [leaf1, spine2]
  - [leaf2, spine1]
  - [leaf2, spine2]
routes:
  - {prefix: 0.0.0.0/0, via: edge}
shared:
  storage: {hosts: nas, tenants: red}
acl:
  - {name: ssh, action: deny, destination: db, protocol: TCP, destination_port: 22}
"""
SWITCHES = "[leaf1, leaf2, spine1, spine2]"
PLAIN_SWITCHES = "{leaf1: {}, leaf2: {}, spine1: {profile: openflow}, spine2: {profile: openflow}}"
WAN = "{hosts: [edge], tenants: [red]}"


@pytest.fixture
def load(tmp_path):
    def load(old="", new="", text=GOOD):
        assert old in text
        (tmp_path / "f.yaml").write_text(text.replace(old, new, 1))
        return load_fabric(tmp_path / "f.yaml")

    return load


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("  - [db, leaf2]\n", "", r":3: hosts.db.bond: a bond needs two links"),
        ("[db, leaf2]", "{ends: [db, leaf2], ip: 10.1.1.1}", r":11: .* a bond has one address"),
        ("fd00:7::11", "fe80::1", r":3: .* cannot be routed"),
        ("fd00:7::11", "10.0.0.1", r":3: .* not an IPv6 address"),
        ("tenant: blue", "tenant: red", r"web and shop both have the address 10.9.0.1"),
        ("tenant: blue", "tenant: nas", r":5: .* same name as nas"),
        ("tenants: red", "tenants: [red, blue]", r"nas would reach both .* overlap at 10.9.0.1/32"),
        ("tenants: red", "tenants: rde", r":23: .* no tenant is named 'rde'; did you mean 'red'"),
        ("via: edge", "via: [edge, nas]", r":21: .* cannot share a route"),
        ("via: edge", "via: egde", r":21: .* did you mean 'edge'"),
        ("0.0.0.0/0", "10.8.0.1/24", r":21: .* did you mean 10.8.0.0/24"),
        ("0.0.0.0/0", "240.0.0.0/8", r":21: .* cannot be routed"),
        ("  - [edge, leaf1]\n", "  - [edge, leaf1]\n" * 2, r":8: .* a router has one link"),
        ("  - [edge, leaf1]\n", "", r":8: .* this router has no link"),
        ("destination: db", "destination: edge", r":25: .* give a prefix"),
        ("destination: db", "destination: 10.0.0/8", r":25: .* is not a prefix"),
        ("protocol: TCP, ", "", r":25: .* only TCP and UDP have ports"),
        ("destination: db", "destination: []", r":25: .* this is empty"),
        ("destination: db", "destination: ", r":25: .* this is empty"),
        ("port: 22", "port: []", r":25: .* this is empty"),
        ("port: 22", "port: 90-80", r":25: .* nor a range"),
    ],
)
def test_a_mistake_is_refused_with_its_line(load, old, new, error):
    with pytest.raises(TreadleError, match=error):
        load(old, new)


def test_a_site_that_is_written_out_reads_back_with_the_same_plan(load):
    for fabric in (load(), DUAL_STACK):
        for spec in (fabric.spec, explicit_spec(fabric)):
            again = load(text=to_yaml(spec))
            assert again.attached == fabric.attached
            plans = (plan(State(each, EMBEDDED)).entries("leaf1") for each in (fabric, again))
            assert next(plans) == next(plans)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("tenant: blue", "tenant: green", "~ tenant of shop: blue to green"),
        ("  nas:", "  nas: {ipv6: fd00::1}", "~ ipv6 of nas: not set to fd00::1"),
        ("192.0.2.1}", "192.0.2.1, mtu: 1400}", "~ routers.edge.mtu: not set to 1400"),
        ("edge}", "edge}\n  - {prefix: '::/0', via: edge}", "~ routes.::/0: not set to via edge"),
        (
            "shared:",
            "shared:\n  wan: {hosts: edge, tenants: red}",
            f"~ shared.wan: not set to {WAN}",
        ),
    ],
)
def test_apply_names_what_changes(load, old, new, line):
    assert difference_between(load(), load(old, new)).lines() == [line]


def test_a_host_keeps_its_name_and_addresses_whichever_link_it_loses(load):
    old = load()
    for gone, left in (("leaf1", "leaf2"), ("leaf2", "leaf1")):
        spec = load(f"  - [db, {gone}]\n", text=GOOD.replace("bond: true", "ip: 10.7.0.11")).spec
        [nic] = build_fabric(spec, numbering_of(old)).hosts["db"]
        assert (nic.name, nic.switch) == ("db", left)
        assert list(map(str, nic.addresses)) == ["10.7.0.11", "fd00:7::11"]
        assert nic.link.b in {each.link.b for each in old.hosts["db"]}


def test_a_hosts_addresses_go_to_its_first_nic_whatever_its_port(load):
    [nic] = load("[web, leaf1]", "['web:3', leaf1]").hosts["web"]
    assert (nic.name, str(nic.ip)) == ("web.3", "10.9.0.1")


def test_a_new_link_above_a_hosts_others_recables_none_of_them(load):
    old = load()
    spec = load(
        "links:",
        "links:\n  - [db, leaf3]\n  - [leaf3, spine1]",
        GOOD.replace("[leaf1,", "[leaf3, leaf1,", 1),
    ).spec
    difference = difference_between(old, build_fabric(spec, numbering_of(old)))
    assert (difference.removed, difference.renumbered, difference.settings) == ([], [], [])


def test_a_host_is_safe_only_if_it_keeps_its_address_through_any_one_failure(load):
    found = check(load(), None)
    assert (found.safe_hosts, found.single_homed_hosts, found.exposed_hosts) == (1, 3, {})
    assert found.single_points_of_failure == ["router edge", "border leaf1"]
    for fabric, profile, reason in [
        (load("bond: true", "bond: false"), None, "set `bond: true`"),
        (load("  - [leaf2, spine2]\n"), None, "spine2 has no link"),
        (load(), BMV2, "a hung leaf would cost up to 600 ms"),
        (load("links:", "controller: {probe_period: 15ms}\nlinks:"), None, "to 14 ms or less"),
        (load(SWITCHES, PLAIN_SWITCHES), None, "spine1 is a plain switch"),
    ]:
        found = check(fabric, profile)
        assert found.safe_hosts == 0
        assert reason in found.exposed_hosts["db"]
    assert check(load("links:", "controller: {probe_period: 12ms}\nlinks:"), BMV2).safe_hosts == 1
    assert check(load("[db, leaf2]", "[db, leaf1]"), None).safe_hosts == 0


def test_a_host_with_too_many_routes_to_rewrite_in_time_is_not_safe(load):
    scattered = "".join(f"  - {{prefix: 10.50.{n}.0/25, via: web}}\n" for n in range(200))
    found = check(load("routes:\n", "routes:\n" + scattered), None)
    assert "and 133 fit in 50 ms" in found.exposed_hosts["db"]


def test_a_check_shows_who_is_in_each_tenant(load):
    assert check(load(), None).tenants == {
        "red": ["db", "web"],
        "blue": ["shop"],
        "default": ["nas", "edge"],
    }


def test_a_profile_with_no_room_refuses_the_setting_by_name(load):
    with pytest.raises(TreadleError, match=r"^\S+: tofino2-full has no room for this"):
        check(load(), profile_named("tofino2-full"))


def test_a_change_that_would_overflow_a_table_is_refused(load):
    ports = ", ".join(map(str, range(1, 3000, 2)))
    rules = [
        f"{{name: {n}, action: deny, source: {n}, protocol: udp, source_port: [{ports}]}}"
        for n in ("db", "web", "edge")
    ]
    controller = Controller(State(load(), EMBEDDED))
    with pytest.raises(TreadleError, match=r"leaf1 would need 4,5\d\d entries in ipv4_acl.* 4,096"):
        controller.propose(
            controller.change_to_apply(load("acl:", "\n  - ".join(["acl:", *rules])))
        )


def test_a_site_is_drawn_and_exported_with_a_note_of_what_is_left_out(load):
    assert ">db: red<" in draw(load())
    for name in ("containerlab", "hpcc"):
        assert "`acl`, tenants, bonds, IPv6 addresses" in WRITERS[name](load()).notes[-1]
