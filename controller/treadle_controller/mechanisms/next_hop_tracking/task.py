"""The live task: a loop of rounds for each leaf, so that none waits for another."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress

from treadle_controller.fabric import Endpoint
from treadle_controller.mechanisms.next_hop_tracking.requests import requests_by_leaf
from treadle_controller.mechanisms.next_hop_tracking.tracker import ROUND_S, Requests, Tracker
from treadle_controller.mechanisms.vrfs.routes import silent_next_hops
from treadle_controller.state import Live, Trouble
from treadle_core.errors import TreadleError
from treadle_core.wire.base import format_mac

log = logging.getLogger(__name__)

_TICK_S = 0.5
_ALERT_AFTER_S = 2.0


class Task:
    """Runs until cancelled. It starts from the stored verdicts, so a restart moves nothing."""

    def __init__(self, live: Live) -> None:
        self._live, self._news = live, asyncio.Event()
        self._silent = set(silent_next_hops(live.state))

    async def run(self) -> None:
        """Follow the fabric, and deliver each new verdict."""
        live = self._live
        loops: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._news.clear()
                tracked = requests_by_leaf(live.state)
                for leaf in (each for each in tracked if each not in loops or loops[each].done()):
                    loops[leaf] = tasks.create_task(self._track(leaf))
                self._silent &= {hop.name for hops in tracked.values() for hop in hops}
                live.troubles = list(self._troubles())
                if self._silent != silent_next_hops(live.state):
                    await live.deliver({"silent": sorted(self._silent)} if self._silent else {})
                elif tracked:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_TICK_S):
                            await self._news.wait()
                else:
                    await live.changed()

    async def _track(self, leaf: str) -> None:
        trackers: dict[Endpoint, Tracker] = {}
        while hops := requests_by_leaf(self._live.state).get(leaf):
            trackers = {
                hop: trackers.get(hop) or Tracker(is_silent=hop.name in self._silent)
                for hop in hops
            }
            # On a drained leaf the replies would count as traffic, and the drain would never end.
            if leaf in self._live.state.drained or not await self._round(leaf, hops, trackers):
                for each in trackers.values():
                    each.on_interruption()
            await asyncio.sleep(ROUND_S)
            await self._live.pause()

    async def _round(
        self,
        leaf: str,
        hops: Mapping[Endpoint, Requests],
        trackers: Mapping[Endpoint, Tracker],
    ) -> bool:
        """Return whether the leaf took part."""
        try:
            counts = await self._live.frames_received(leaf)
            for hop, tracker in trackers.items():
                requests = tracker.on_count(counts.get(hop.port, 0), hops[hop])
                if tracker.is_silent != (hop.name in self._silent):
                    self._silent ^= {hop.name}
                    self._news.set()
                    log.info("%s %s", hop.name, "is silent" if tracker.is_silent else "answers")
                for frame in requests:
                    await self._live.send(leaf, hop.port, frame)
        except TreadleError:
            return False
        return True

    def _troubles(self) -> Iterator[Trouble]:
        """A dead link has an alert of its own."""
        state, bgp = self._live.state, self._live.state.fabric.spec.bgp
        for hop in (state.fabric.attached[name] for name in sorted(self._silent)):
            if hop.link not in state.down and hop.switch not in state.drained:
                is_neighbour = bgp and hop.name in bgp.neighbours
                role = "a BGP neighbour" if is_neighbour else "the next hop of a static route"
                summary = f"{hop.name}, {role}, does not answer"
                addresses = " or ".join(map(str, hop.addresses))
                cause = (
                    f"{hop.link.b} has its carrier, but gets no reply from {addresses} at "
                    f"{format_mac(hop.mac)}"
                )
                yield Trouble(hop.name, summary, cause, _ALERT_AFTER_S, "silent_next_hop")
