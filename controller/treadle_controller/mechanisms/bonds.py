"""A leaf's answers to the probes of its bonded hosts, and the alert for a host that sends none.

See `p4src/v1model/bonds.p4`.
"""

import asyncio
import shlex
from collections import defaultdict
from dataclasses import dataclass

from treadle_controller.state import Live, Mechanism, Packet, Planned, State, Trouble, ignores_jobs
from treadle_core.errors import TreadleError
from treadle_core.wire.bonds import BOND_SILENCE_NS, HEARTBEAT, HEARTBEAT_S, read_silence_report

_ROUND_S = HEARTBEAT_S / 2
_ROUNDS_TO_ALERT = 7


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

    async def run_live(self, live: Live) -> None:
        while True:
            while not live.state.fabric.bonds:
                await live.changed()
            await _Heartbeats(live).run()


class _Heartbeats:
    """Finds the hosts whose watchers have stopped. A port's counter cannot tell probes from data.

    It counts rounds and not time, so a stall of the controller counts against no host.
    """

    def __init__(self, live: Live) -> None:
        self._live = live
        self._quiet_rounds: dict[str, int] = {}

    async def run(self) -> None:
        """Keep the troubles up to date, for as long as the fabric has a bond."""
        live = self._live
        live.on_packet = self._on_packet
        while live.state.fabric.bonds:
            await asyncio.sleep(_ROUND_S)
            await live.pause()
            await self._round()
            quiet = self._quiet_rounds.items()
            live.troubles = [_trouble(host) for host, n in quiet if n >= _ROUNDS_TO_ALERT]
        live.on_packet, live.troubles = None, ()

    def _on_packet(self, packet: Packet) -> None:
        if read_silence_report(packet.frame) == HEARTBEAT:
            switch = self._live.state.fabric.switches.get(packet.switch)
            if switch and (port := switch.port_at.get(packet.port)) and port.endpoint:
                self._quiet_rounds.pop(port.endpoint.host, None)

    async def _round(self) -> None:
        """A host with no link, or with a leaf that is out of reach, has another alert."""
        state = self._live.state
        leaves_of = {
            nics[0].host: leaves
            for nics in state.fabric.bonds
            if (leaves := {nic.switch for nic in nics if nic.link not in state.down})
        }
        rounds = self._quiet_rounds = {host: self._quiet_rounds.get(host, 0) for host in leaves_of}
        late = (
            host
            for host, n in rounds.items()
            if n * _ROUND_S > HEARTBEAT_S and n < _ROUNDS_TO_ALERT
        )
        asked = list({leaf for host in late for leaf in leaves_of[host]})
        answers = await asyncio.gather(*map(self._answers, asked))
        away = {leaf for leaf, has_answered in zip(asked, answers, strict=True) if not has_answered}
        for host in rounds:
            if away.isdisjoint(leaves_of[host]):
                rounds[host] += 1

    async def _answers(self, leaf: str) -> bool:
        try:
            await self._live.frames_received(leaf)
        except TreadleError:
            return False
        return True


def _trouble(host: str) -> Trouble:
    summary = f"{host} has a bond but no watcher, so the loss of a link would cost it packets"
    cause = (
        f"no heartbeat comes from its watcher: on {host}, run `treadle host setup FILE "
        f"{shlex.quote(host)}` again"
    )
    return Trouble(host, summary, cause, kind="unwatched_bond")
