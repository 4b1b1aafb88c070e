"""Long links, whose usual loss must not be taken for a fault. In virtual time."""

import pytest

from treadle_controller.fabric import build_fabric, load_fabric
from treadle_controller.fabric.spec import ControllerSettings
from treadle_controller.mechanisms.routing import Routing, RoutingTable
from treadle_controller.state import State
from treadle_core.locations import TOPOLOGIES
from treadle_core.profiles import VIRTUAL
from treadle_lab.bench.wan.two_sites import TwoSites, Wan
from treadle_lab.sim import Faults, Network

MS = 10**6


def busy(**link):
    sites = TwoSites(Wan(rate_bps=10**9, links=2, **link))
    sites.send(10**11)
    return sites, sites.network.control.controller


@pytest.mark.parametrize("burst", [1, 8])
def test_usual_loss_never_takes_a_link_out_of_use(burst):
    sites, controller = busy(loss=0.01, burst=burst)
    seen = set()
    sites.clock.every(MS, lambda: seen.update(controller.state.down))
    sites.clock.run_for(3000 * MS)
    assert not seen
    assert not controller.health.losses.lossy


def test_nor_does_it_where_only_a_few_slow_probes_cross():
    spec = Wan(loss=0.01, links=2).spec()
    spec = spec.model_copy(update={"controller": ControllerSettings(probe_period="14 ms")})
    network, seen = Network(build_fabric(spec)), set()
    network.clock.every(100 * MS, lambda: seen.update(network.control.controller.state.down))
    network.clock.run_for(600_000 * MS)
    assert not seen


@pytest.mark.parametrize("fault", [Faults(loss=0.1), Faults(silent=True)])
def test_a_failing_link_is_routed_around_within_two_seconds(fault):
    sites, controller = busy()
    sites.clock.run_for(100 * MS)
    wire = sites.network.between("west", "east")[0]
    wire.set_faults(fault)
    sites.clock.run_until(lambda: wire.link in controller.state.down, 2000 * MS)


def test_a_detour_stays_in_its_site_if_it_can():
    fabric = load_fabric(TOPOLOGIES / "two-sites.yaml")
    spine = fabric.switches["spine1"]
    (table,) = dict(Routing().plan(State(fabric, VIRTUAL)))[spine.name]
    assert isinstance(table, RoutingTable)
    (far,) = (port.number for port in spine.wan_ports)
    backups = {bucket.backup for _, group in table.routes for bucket in group.buckets}
    assert backups - {0}
    assert far not in backups
