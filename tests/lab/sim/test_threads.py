"""Several threads give a run the very results that one does."""

import gc
import weakref

import pytest

from treadle_core.errors import TreadleError
from treadle_lab.sim.run import Simulation
from treadle_lab.sim.scenario import load_scenario

BUSY = """
version: 1
fabric:
  link: {rate: 100G, delay: 1 us}
  generate: {kind: fat-tree, pods: 2, leaves: 4, spines: 4, cores_per_spine: 2, hosts_per_leaf: 6}
  congestion: {mode: MODE}
nic: {window: 0}
switch: {buffer: 6 MB}
controller: {write_delay: 20 us}
limit: 250 us
traffic:
  - collective: {name: sums, operation: in-network, hosts: [h20..h35], size: 500 kB}
  - incast: {senders: 16, to: h40, size: 500 kB}
  - poisson: {sizes: websearch, load: 60%, duration: 250 us}
faults:
  - {at: 30 us, link: [leaf1, spine1], down: true}
  - {at: 40 us, link: [leaf2, spine2], loss: 1%}
"""


def run(path, threads):
    simulation = Simulation(load_scenario(path))
    simulation.network.use_threads(threads)
    return simulation.network, simulation.run()


@pytest.mark.parametrize(("mode", "threads"), [("ici", 2), ("ecn", 3)])
def test_threads_change_no_result(tmp_path, mode, threads):
    (path := tmp_path / "busy.yaml").write_text(BUSY.replace("MODE", mode))
    (one, expected), (several, result) = run(path, 1), run(path, threads)
    assert (one.shared_windows, several.head_starts > 30) == (0, True)
    totals = several.totals()
    assert all([totals.marks, totals.pauses, totals.lost, several.control.writes])
    assert (several.counters() == one.counters()).all()
    assert (result.flows, result.summary()) == (expected.flows, expected.summary())


def test_a_capture_of_a_switchs_port_keeps_to_one_thread(tmp_path):
    (path := tmp_path / "busy.yaml").write_text(BUSY.replace("MODE", "ici"))
    simulation = Simulation(load_scenario(path, {"limit": "30 us"}))
    simulation.network.use_threads(2)
    frames = simulation.network.between("leaf7", "h40")[0].capture()
    simulation.run()
    assert frames
    assert simulation.network.shared_windows == 0


def interrupted(path, threads):
    """Every 730 ns, send a switch a frame or read the counters, which ends a window early."""
    simulation = Simulation(load_scenario(path, {"limit": "80 us"}))
    network, seen = simulation.network, []
    network.use_threads(threads)
    network.clock.every(1460, network.control._query_links)
    network.clock.after(
        730, lambda: network.clock.every(1460, lambda: seen.append(network.totals()))
    )
    return network, (simulation.run().flows, seen)


def test_a_head_start_changes_nothing_for_python_that_acts_within_a_window(tmp_path):
    (path := tmp_path / "busy.yaml").write_text(BUSY.replace("MODE", "ici"))
    (_, expected), (several, result) = interrupted(path, 1), interrupted(path, 2)
    assert several.head_starts > 30
    assert result == expected


def test_switches_that_a_program_holds_never_run_beside_the_hosts(tmp_path):
    (path := tmp_path / "busy.yaml").write_text(BUSY.replace("MODE", "ici"))
    simulation = Simulation(load_scenario(path, {"limit": "30 us"}))
    simulation.network.use_threads(2)
    assert "leaf1" in simulation.network.switches
    simulation.run()
    assert (simulation.network.shared_windows > 0, simulation.network.head_starts) == (True, 0)


def test_a_network_can_be_collected_with_packets_in_its_queues(tmp_path):
    (path := tmp_path / "busy.yaml").write_text(BUSY.replace("MODE", "ici"))
    network, _ = run(path, 2)
    assert network.totals().queued_bytes
    gone = weakref.ref(network)
    del network, _
    gc.collect()
    assert gone() is None


def test_too_many_threads_are_refused(tmp_path):
    (path := tmp_path / "busy.yaml").write_text(BUSY.replace("MODE", "ici"))
    with pytest.raises(TreadleError, match="from 1 to 16 threads, not 17"):
        run(path, 17)
