"""`treadle deploy` and the controller with Tofino's profiles, against a stand-in for Stratum."""

import json
import shutil
from contextlib import ExitStack

import pytest

from tests.controller.deploy.stand_in_stratum import StandIn
from tests.support.commands import Treadle
from tests.support.waiting import eventually
from treadle_controller.protocols import tofino_output
from treadle_core import tofino_build
from treadle_core.profiles import profile_named
from treadle_core.wire.link_reports import event_frame
from treadle_core.wire.liveness import EventKind
from treadle_core.wire.locators import EXIT_LOCATORS

pytestmark = pytest.mark.slow


def write_site(folder, switch, profile, **changes):
    """The P4Info is the compiler's. The stand-in reads no other file, so those are placeholders."""
    build = folder / profile
    (build / "pipe").mkdir(parents=True, exist_ok=True)
    for name in ("bfrt.json", "pipe/context.json", "pipe/tofino.bin"):
        (build / name).write_text(f"{profile} {name}")
    shutil.copy(tofino_build.p4info_path(profile_named(profile)), build / "treadle.p4info.txtpb")
    leaf = {"address": switch.address, "profile": profile, "pipeline": profile, "cpu_port": 192}
    leaf |= {"recirculation_ports": [68, 196], "ports": {1: 132, 2: 140}}
    leaf |= {"protocol": "p4runtime", **changes}
    site = {"generate": {"kind": "single"}, "switches": {"leaf1": leaf}}
    (folder / "site.json").write_text(json.dumps(site))
    return folder / "site.json"


def test_a_tofino_is_checked_loaded_kept_and_moved_to_another_profile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    treadle = Treadle(folder)
    with ExitStack() as stack:
        switch = stack.enter_context(StandIn())
        site = write_site(folder, switch, "tofino1-routing", recirculation_ports=[68])
        assert "pipe 1, which has no recirculation port" in treadle.run("deploy", site)[2]
        assert not switch.loads

        status, _, errors = treadle.run(
            "deploy", write_site(folder, switch, "tofino1-routing", protocol=None)
        )
        assert status == 1
        assert "if it runs Stratum, set `switches.leaf1.protocol` to p4runtime" in errors

        treadle("deploy", write_site(folder, switch, "tofino1-routing"))
        packed = tofino_output.device_config(folder / "tofino1-routing", "tofino1")
        assert switch.config.p4_device_config == packed
        assert {row["port"] for row in switch.rows("ingress_ports")} == {132, 140, 192, 196}

        stack.callback((first := stack.enter_context(treadle.start("serve", site))).terminate)
        eventually(lambda: treadle.run("status")[0] == 0, 90)
        assert (treadle.json("status")["updates_written"], switch.loads) == (0, 1)
        assert "h2 (port 2)" in treadle("routes", "leaf1")

        treadle("deploy", write_site(folder, switch, "tofino1-aggregation"), "--allow-outage")
        status = treadle.json("status")
        assert (status["target"], status["ready"], switch.loads) == ("tofino1-aggregation", True, 2)

        first.terminate()
        first.wait()
        switch.config = None  # it has lost its pipeline while the controller was away
        stack.callback(stack.enter_context(treadle.start("serve", site, stderr=None)).terminate)
        eventually(lambda: treadle.run("status")[0] == 0, 90)
        status = treadle.json("status")
        assert (status["target"], status["served_difference"]) == ("tofino1-aggregation", [])
        assert b"tofino1-aggregation" in switch.config.p4_device_config


def test_a_routers_lost_carrier_is_read_from_gnmi_and_its_traffic_moves(tmp_path):
    treadle = Treadle(tmp_path)
    with ExitStack() as stack:
        switch = stack.enter_context(StandIn())
        file = write_site(tmp_path, switch, "tofino1-site", ports={1: 132, 2: 140, 3: 148})
        site = {
            "switches": json.loads(file.read_text())["switches"],
            "hosts": ["h1"],
            "routers": {"edge1": {"ip": "192.0.2.1"}, "edge2": {"ip": "192.0.2.5"}},
            "routes": [{"prefix": "0.0.0.0/0", "via": ["edge1", "edge2"]}],
            "links": [["edge1", "leaf1:1"], ["edge2", "leaf1:2"], ["h1", "leaf1:3"]],
        }
        file.write_text(json.dumps(site))

        def exit_ports():
            rows = (row for row in switch.rows("routes") if "destination" in row)
            return {row.get("port") for row in rows if row["destination"].value in EXIT_LOCATORS}

        stack.callback(stack.enter_context(treadle.start("serve", file)).terminate)
        both = eventually(lambda: len(ports := exit_ports()) == 2 and ports, 90)
        eventually(lambda: event_frame(EventKind.PORT_UP, port=1) in switch.packets)
        switch.interfaces.set_up("1/0", False)
        eventually(lambda: exit_ports() == {max(both)})
        eventually(lambda: event_frame(EventKind.PORT_DOWN, port=1) in switch.packets)
        assert "down: edge1:0 - leaf1:1: no carrier" in treadle.run("status")[1]
        switch.interfaces.set_up("1/0", True)
        eventually(lambda: exit_ports() == both)
