"""ExaBGP and a real BIRD, across the borders of a lab."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from tests.controller.bgp.support import with_bgp
from tests.support.commands import Treadle
from tests.support.waiting import eventually
from treadle_core.client import UnreachableError
from treadle_lab.bench.site.flows import Flows, running
from treadle_lab.live.bird import DEFAULT_ROUTES
from treadle_lab.live.namespaces import search_path

pytestmark = pytest.mark.slow

PASSWORD = "a secret; {with} \\ signs"
OUTSIDE = "203.0.113.9"
MULTIHOP = {"router": "172.31.0.2", "controller": "172.31.0.1"}


@pytest.fixture(scope="module")
def edge1(tmp_path_factory):
    (file := tmp_path_factory.mktemp("bgp") / "password").write_text(PASSWORD + "\n")
    return {"password_file": str(file)}


@pytest.fixture(scope="module")
def site(make_lab, edge1):
    pytest.importorskip("exabgp")
    if not shutil.which("bird", path=search_path()):
        pytest.skip("needs BIRD: sudo apt install bird2")
    return make_lab(with_bgp(edge1=edge1))


@pytest.fixture
def lab(site):
    eventually(lambda: is_up(site), 60)
    yield site
    print((site.files.logs / "controller.log").read_text()[-4000:])  # shown if the test failed


def sessions(lab, router=None):
    with suppress(UnreachableError):
        return lab.client.get("bgp", neighbour=router)
    return []


def is_up(lab):
    found = sessions(lab)
    return found and all(
        s["accepted"] and s["is_written"] and not (s["problem"] or s["stale"]) for s in found
    )


def apply(lab, **changes):
    body = with_bgp(**changes).spec.model_dump(mode="json", exclude_unset=True)
    lab.client.request("PUT", "fabric", body)


def birdc(lab, router, *words):
    return lab.run(router, *lab.birdc(router, *words)).stdout


def exits(lab, address=OUTSIDE):
    """Return the routers that c's flows leave by, if none of their packets is lost."""
    with running(lab, flows := Flows("c", address, ["edge1", "edge2"], count=32, period_s=0.02)):
        lab.run("c", "ping", "-c", "2", "-i", "0.05", "a")
    used = [name for name, share in zip(flows.receivers, flows.shares, strict=True) if share]
    return None if flows.lost else used


def test_both_sides_learn_routes_and_the_flows_take_both_borders(lab):
    assert exits(lab) == exits(lab, "2001:db8::9") == ["edge1", "edge2"]
    routes = birdc(lab, "edge1", "show", "route")
    assert all(each in routes for each in ("10.0.3.1/32", "10.6.0.0/16", "fd00::3/128"))
    assert not any(each in routes for each in ("10.9.0.", "10.8.0.", "10.7.0.", "240.0."))
    assert "From 192.0.2.101" in lab.run("edge1", "ping", "-c", "1", "-t", "1", "10.0.3.1").stdout


def test_nothing_listens_and_the_password_is_neither_stored_nor_shown(lab):
    assert lab.run(None, "ss", "-Hltn").stdout == ""
    shown = [str(lab.client.get(view)) for view in ("backup", "bgp", "changes", "status")]
    shown += [lab.run(None, "sh", "-c", "cat /proc/*/cmdline /proc/*/environ").stdout]
    shown += [(lab.files.logs / "controller.log").read_text()]
    assert "password" in shown[0]
    assert not any("a secret" in each or "YSBzZWNyZXQ" in each for each in shown)


def test_a_withdrawal_moves_traffic_and_a_hijack_is_refused(lab):
    lab.announce("edge1", ["::/0", "10.0.3.1/32", "198.51.100.0/24"])
    eventually(lambda: exits(lab) == ["edge2"])
    assert exits(lab, "198.51.100.1") == ["edge1"]
    shown = Treadle(lab.files.home)("bgp", "edge1")
    assert "1 refused: within the fabric's own prefixes" in shown
    lab.announce("edge1", DEFAULT_ROUTES, path=[65000])
    eventually(lambda: sessions(lab)[0]["refused"] == {"its path has the fabric's AS": 1})
    lab.announce("edge1", DEFAULT_ROUTES)


def test_a_dead_link_ends_its_routes_at_once_and_a_drain_takes_ours_back(lab):
    lab.set_link("edge1", "leaf1", up=False)
    eventually(lambda: [each["accepted"] for each in sessions(lab, "edge1")] == [0, 0], 10)
    eventually(lambda: exits(lab) == ["edge2"])
    lab.set_link("edge1", "leaf1", up=True)
    eventually(lambda: is_up(lab))
    lab.client.request("PUT", "switches/leaf1/drain", allow_outage=True)
    eventually(lambda: "10.0.3.1/32" not in birdc(lab, "edge1", "show", "route"))
    lab.client.request("DELETE", "switches/leaf1/drain")
    eventually(lambda: "10.0.3.1/32" in birdc(lab, "edge1", "show", "route"))


def test_a_router_that_falls_silent_loses_its_traffic_while_its_session_lasts(lab):
    lab.set_loss("edge1", "leaf1", 100)
    eventually(lambda: exits(lab) == exits(lab, "2001:db8::9") == ["edge2"])
    assert is_up(lab)
    lab.set_loss("edge1", "leaf1", 0)
    eventually(lambda: exits(lab) == ["edge1", "edge2"])


def test_the_controllers_restart_drops_no_packet_either_way(lab):
    routers, before_s = ["edge1", "edge2"], sessions(lab)[0]["since_s"]
    flows = [Flows("c", each, routers, period_s=0.02) for each in (OUTSIDE, "2001:db8::9")]
    flows += [Flows("edge1", each, ["c"], period_s=0.02) for each in ("10.0.3.1", "fd00::3")]
    with running(lab, *flows):
        lab.kill_leader()
        eventually(lambda: is_up(lab) and sessions(lab)[0]["since_s"] > before_s, 60)
    assert [each.lost for each in flows] == [0] * 4


def test_a_router_that_restarts_gracefully_keeps_its_routes(lab):
    birdc(lab, "edge2", "graceful", "restart")  # BIRD then exits
    eventually(lambda: [s["stale"] for s in sessions(lab, "edge2") if s["problem"]] == [1, 1])
    assert exits(lab) == ["edge1", "edge2"]
    socket = Path(lab.birdc("edge2")[-1])
    lab.run("edge2", "bird", "-R", "-s", str(socket), "-c", str(socket.with_suffix(".conf")))


def test_apply_changes_filters_and_neighbours_and_resets_no_other_session(lab, edge1):
    before = [each["since_s"] for each in sessions(lab)]
    edge3 = {"asn": 64503, "ip": "192.0.2.103", "ipv6": "2001:db8:3::2", "multihop": MULTIHOP}
    filters = {"accept": "::/0", "announce": "deny 0.0.0.0/0 le 32"}
    apply(lab, edge1=edge1 | filters, edge3=edge3)
    eventually(lambda: [each["accepted"] for each in sessions(lab)] == [0, 1, 1, 1, 2])
    eventually(lambda: "10.0.3.1/32" not in birdc(lab, "edge1", "show", "route"))
    eventually(lambda: not lab.run("c", "ping", "-c", "1", "-W", "1", OUTSIDE).returncode)
    apply(lab, edge1=edge1)
    eventually(lambda: is_up(lab))
    assert [each["since_s"] for each in sessions(lab)] == before


def test_a_border_still_reports_once_its_last_session_has_left_the_cable(lab, edge1):
    apply(lab, edge1=edge1, edge2={"multihop": MULTIHOP})
    with running(lab, Flows("a", "10.0.2.1", ["b"], count=1)):
        assert "leaf2" in Treadle(lab.files.home)("trace", "a", "b")
    apply(lab, edge1=edge1)
    eventually(lambda: len(sessions(lab)) == 4 and is_up(lab))


def test_a_session_that_is_down_raises_an_alert(lab):
    birdc(lab, "edge2", "disable", "fabric4")
    [alert] = eventually(lambda: lab.client.get("health")["alerts"])
    assert alert["summary"] == "the BGP session with edge2 (192.0.2.2) is down"
    assert "the router" in alert["cause"]["summary"]
    assert exits(lab) == ["edge1"]
