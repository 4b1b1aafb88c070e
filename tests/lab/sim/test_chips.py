"""A fabric of Tofinos notices lost carriers and lossy links, and its NICs know its units."""

import pytest

from tests.lab.sim.scenarios import scenario
from tests.lab.sim.test_network import FABRIC, US, arrivals
from tests.lab.sim.test_validation import incast, star
from treadle_controller.fabric import End, build_fabric, leaf_spine
from treadle_core.profiles import profile_named
from treadle_lab.sim import Faults, Network
from treadle_lab.sim.extensions import Extensions
from treadle_lab.sim.run import Simulation

pytestmark = pytest.mark.slow


@pytest.fixture(params=["tofino1-routing", "tofino2-multicast"])
def profile(request):
    return profile_named(request.param)


def test_a_lost_carrier_is_repaired_at_once_with_no_controller_and_again_later(profile):
    network = Network(FABRIC, profile=profile)
    for _ in range(2):
        network.clock.run_for(5000 * US)
        network.control.stop()
        network.set_carrier("spine1", "leaf2", up=False)
        network.clock.run_for(10 * US)  # probes would take more than 260 us
        assert len(arrivals(network, source="h3", destination="h1")) == 64
        assert len(arrivals(network, source="h1", destination="h3")) == 64
        network.set_carrier("spine1", "leaf2", up=True)
        network.control.start()
    network.clock.run_for(5000 * US)
    damped = network.control.controller.health.links.held  # it works again, but has failed twice
    assert damped.keys() == set(FABRIC.links_between("spine1", "leaf2"))


def test_the_controller_learns_that_a_hosts_link_has_gone_and_come_back(profile):
    network = Network(FABRIC, profile=profile)
    controller = network.control.controller
    network.set_carrier("h1", "leaf1", up=False)
    network.clock.run_until(lambda: controller.state.down, 5000 * US)
    assert controller.state.down == {FABRIC.endpoint("h1").link}
    network.set_carrier("h1", "leaf1", up=True)
    network.clock.run_until(lambda: not controller.state.down, 10_000 * US)


def test_a_lossy_link_is_named_with_its_share_and_no_other_is(profile):
    fabric = build_fabric(leaf_spine(2, 3, 2, telemetry={"loss": {"persistence": "2ms"}}))
    network = Network(fabric, profile=profile)
    [wire] = network.between("leaf1", "spine1")
    wire.set_faults(Faults(loss=0.05))
    lossy = network.control.controller.health.losses.lossy
    for _ in range(100):
        arrivals(network)
    assert lossy == {End("spine1", wire.target.port): pytest.approx(0.05, abs=0.025)}


def test_hpcc_cuts_its_rate_as_far_on_a_chip_whose_cells_are_larger():
    def rate_bps(extensions):
        changes = {"nic.algorithm": "hpcc", "limit": "30 us"}
        simulation = Simulation(scenario(star(9, incast(8, "1 MB")), changes, extensions))
        return sum(map(simulation.traffic.rate_limit_bps, simulation.run().flows))

    on_tofino2 = rate_bps(Extensions(profile=profile_named("tofino2-routing")))
    assert on_tofino2 == pytest.approx(rate_bps(Extensions()), rel=0.15)
