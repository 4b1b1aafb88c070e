"""A leaf's answers to the probes of its bonded hosts. See `p4src/v1model/bonds.p4`."""

from collections import defaultdict
from dataclasses import dataclass

from treadle_controller.state import Mechanism, Planned, State, ignores_jobs
from treadle_core.wire.bonds import BOND_SILENCE_NS


@dataclass(frozen=True)
class BondPorts:
    """Intent: answer the probes on these `ports`, and say whether any uplink in use is alive."""

    ports: tuple[int, ...]
    uplinks: tuple[int, ...]
    """All the ports that lead to other switches."""
    unused_uplinks: frozenset[int]
    silence_ticks: int


class Bonds(Mechanism):
    """Lets a bonded host find which of its leaves can forward its packets.

    A switch that has lost its tables gets them back in the order of the mechanisms. This one comes
    after all that forwarding needs, so that no host sends to that switch too soon.
    """

    name = "bonds"

    @ignores_jobs
    def plan(self, state: State) -> Planned:
        ports = defaultdict(list)
        for nic in (nic for nics in state.fabric.bonds for nic in nics):
            ports[nic.switch].append(nic.port)
        for leaf, numbers in ports.items():
            uplinks = state.fabric.switches[leaf].fabric_ports
            is_drained = leaf in state.drained  # then its bonds leave it, and lose nothing with it
            unused = frozenset(p.number for p in uplinks if is_drained or not state.usable(p))
            every = tuple(port.number for port in uplinks)
            silence_ticks = BOND_SILENCE_NS // state.profile.tick_ns
            yield leaf, (BondPorts(tuple(numbers), every, unused, silence_ticks),)
