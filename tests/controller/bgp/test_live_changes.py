"""`apply` and a silent takeover under traffic both ways, with ExaBGP, BIRD and a standby."""

import shutil
from contextlib import suppress

import pytest

from tests.support.waiting import eventually
from treadle_core.client import UnreachableError
from treadle_lab.bench.site.borders import ROUTERS, bgp_lab, silence_sessions
from treadle_lab.bench.site.flows import running
from treadle_lab.bench.site.sessions import join_routers, outside_flows
from treadle_lab.live.namespaces import search_path

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab():
    pytest.importorskip("exabgp")
    if not all(shutil.which(each, path=search_path()) for each in ("bird", "etcd")):
        pytest.skip("needs BIRD and etcd: sudo apt install bird2 etcd-server")
    with bgp_lab(standby=True) as lab:
        join_routers(lab)
        eventually(lambda: sessions(lab), 60)
        yield lab


def sessions(lab):
    """Return them if all are up, and have sent their tables."""
    with suppress(UnreachableError):
        found = lab.client.get("bgp")
        if all(
            s["accepted"] and s["is_written"] and not (s["problem"] or s["stale"]) for s in found
        ):
            return found
    return None


def lost_during(lab, action):
    outward, inward = outside_flows(lab, "far", 0.02)
    with running(lab, *outward, *inward):
        action()
    return [each.lost for each in outward + inward if each.lost]


def test_a_leader_whose_machine_dies_silently_costs_no_packet(lab):
    def ends(router):
        listed = lab.run(router, "ss", "-Htn", "state", "established").stdout
        return {line.split()[3] for line in listed.splitlines()}

    def die():
        silence_sessions(lab)
        lab.kill_leader()
        eventually(lambda: all(before[each].isdisjoint(ends(each)) for each in ROUTERS), 60)
        eventually(lambda: sessions(lab), 60)

    before = {each: ends(each) for each in ROUTERS}
    assert not lost_during(lab, die)


def test_new_settings_for_every_session_and_a_neighbours_removal_cost_no_packet(lab, tmp_path):
    spec = lab.fabric.spec.model_dump(mode="json", exclude_unset=True)
    (tmp_path / "password").write_text("new")
    spec["bgp"]["asn"] = 65001
    spec["bgp"]["neighbours"]["edge1"]["password_file"] = str(tmp_path / "password")
    spec["bgp"]["neighbours"]["edge2"] |= {"ip": "192.0.2.77", "ipv6": "2001:db8:ff:1::77"}

    def change():
        lab.client.request("PUT", "fabric", spec, timeout_s=90)
        eventually(lambda: (found := sessions(lab)) and found[2]["local_address"] == "192.0.2.77")
        del spec["bgp"]["neighbours"]["edge1"]
        lab.client.request("PUT", "fabric", spec)

    assert not lost_during(lab, change)
    assert "BGP.as_path: 65001\n" in lab.run("edge2", *lab.birdc("edge2", "show route all")).stdout
