"""A P4Runtime session with a Tofino, which also follows its ports' carriers."""

import asyncio
from collections.abc import AsyncIterator

from treadle_controller.protocols.chassis import Chassis
from treadle_controller.protocols.connection import SwitchError
from treadle_controller.protocols.device import Device
from treadle_controller.protocols.p4runtime.carriers import Carriers
from treadle_controller.protocols.p4runtime.connection import P4RuntimeConnection
from treadle_core.profiles import Profile
from treadle_core.wire.link_reports import carrier_report_frame, event_frame
from treadle_core.wire.liveness import EventKind


class StratumConnection(P4RuntimeConnection):
    """Its packets include reports of the carriers, as those of BF Runtime do."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._carriers = Carriers(self._channel, device)
        self._is_asked = asyncio.Event()
        self._dead: frozenset[int] | None = None
        self._followed: frozenset[int] = frozenset()
        self._told: dict[int, bool] = {}
        """Whether each followed port is dead, as the P4 was last told."""
        self._inbox: asyncio.Queue[tuple[int, bytes] | BaseException] = asyncio.Queue()
        self._telling = asyncio.Lock()

    async def configure(self, chassis: Chassis) -> int:
        """Only note which ports the P4 must be told of. Stratum sets them up from a file."""
        self._followed = frozenset(port.number for port in chassis.ports if port.is_followed)
        return 0

    async def packets(self) -> AsyncIterator[tuple[int, bytes]]:
        """Yield the port and the bytes of each packet from the switch, in the fabric's numbers."""
        readers = [asyncio.create_task(self._read_packets()), asyncio.create_task(self._follow())]
        for each in readers:
            each.add_done_callback(self._pass_on_failure)
        try:
            while not isinstance(packet := await self._inbox.get(), BaseException):
                yield packet
            raise packet
        finally:
            for each in readers:
                each.cancel()

    async def query_carriers(self) -> None:
        """Have `packets` report which ports have no carrier, now and after each change."""
        self._is_asked.set()
        await self._report()

    async def _read_packets(self) -> None:
        async for packet in super().packets():
            self._inbox.put_nowait(packet)

    async def _follow(self) -> None:
        """Subscribe again whenever a subscription ends, but at most once for each query."""
        while True:
            await self._is_asked.wait()
            self._is_asked.clear()
            async for dead in self._carriers.dead_ports():
                self._dead = dead
                await self._report()

    def _pass_on_failure(self, reader: asyncio.Task[None]) -> None:
        failure = None if reader.cancelled() else reader.exception()
        self._inbox.put_nowait(failure or SwitchError(f"{self.device.name} closed its stream"))

    async def _report(self) -> None:
        """Tell the controller, and the P4's standbys. A port no longer followed is left up."""
        async with self._telling:  # so that an older event cannot overtake a newer one
            if self._dead is None:
                return
            self._inbox.put_nowait((0, carrier_report_frame(sum(1 << n for n in self._dead))))
            told, self._told = self._told, {port: port in self._dead for port in self._followed}
            for port, is_dead in (dict.fromkeys(told, False) | self._told).items():
                if told.get(port) != is_dead:
                    kind = EventKind.PORT_DOWN if is_dead else EventKind.PORT_UP
                    await self.send(Profile.event_port, event_frame(kind, port=port))
