"""RoCE flows on a virtual network: NICs where they are needed, and a record of each flow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from treadle_core.errors import TreadleError
from treadle_host.roce import ALGORITHMS, Algorithm, Completion, Nic, NicSettings, Outcome
from treadle_host.roce.nic import FIRST_SOURCE_PORT
from treadle_lab.sim.clock import Action
from treadle_lab.sim.hosts import VirtualDriver
from treadle_lab.sim.ideal import IdleFabric
from treadle_lab.sim.library import library
from treadle_lab.sim.network import Network
from treadle_lab.sim.workloads import Flow

_SOURCE_PORTS = 0x10000 - FIRST_SOURCE_PORT


@dataclass(slots=True)
class FlowResult:
    """What became of a flow. The fields are the columns of the CSV."""

    number: int
    """From 1, in order of start."""
    workload: str
    source: str
    destination: str
    size_bytes: int
    start_ns: int
    ideal_ns: int
    """Its completion time on an idle fabric."""
    completion_ns: int | None = None
    """From its start until its sender had the last ACK. None if that never came."""
    failed: bool = False
    """Whether its NIC gave up."""
    marks: int = 0
    false_marks: int = 0
    cnps: int = 0
    resent_packets: int = 0
    reordered_packets: int = 0
    timeouts: int = 0

    @property
    def slowdown(self) -> float | None:
        """Its completion time over the ideal."""
        return None if self.completion_ns is None else self.completion_ns / self.ideal_ns


class Traffic:
    """Starts flows, and notes how they end."""

    def __init__(
        self,
        network: Network,
        settings: NicSettings,
        seed: int = 1,
        algorithms: Mapping[str, Algorithm] = ALGORITHMS,
    ) -> None:
        self.network = network
        self.flows: list[FlowResult] = []
        self.open: dict[int, Action | None] = {}
        """The flows under way, by number, each with what follows it."""
        self.waiting = 0
        """How many things are still to start. The run goes on while there are any."""
        self.expected_bytes = 0
        """Of all the flows, as far as the workloads have said. It serves to show progress."""
        self.nics: dict[str, Nic] = {}
        self.idle = IdleFabric(network.fabric, settings.payload)
        self._drivers: dict[str, VirtualDriver] = {}
        self._random = np.random.default_rng(seed)
        self._new_nic = partial(
            Nic, settings, base_rtt_ns=self.idle.longest_round_trip_ns, algorithms=algorithms
        )

    @property
    def is_over(self) -> bool:
        """Whether every flow has started and ended."""
        return not self.open and not self.waiting

    @property
    def acknowledged_bytes(self) -> int:
        """Of all flows so far."""
        return sum(nic.totals.acked_bytes for nic in self.nics.values())

    def at(self, time_ns: int, action: Action) -> None:
        """Call `action` at a time, and keep the run going until then."""

        def act() -> None:
            self.waiting -= 1
            action()

        self.waiting += 1
        self.network.clock.at(time_ns, act)

    def play(self, schedule: Sequence[tuple[str, Flow]]) -> None:
        """Start each flow at its time. `schedule` is in order of time, with workloads' names."""

        def start_from(index: int) -> None:
            now_ns = self.network.clock.now_ns
            while index < len(schedule) and schedule[index][1].start_ns <= now_ns:
                workload, (source, destination, size_bytes, _) = schedule[index]
                self.send(workload, source, destination, size_bytes)
                index += 1
            if index < len(schedule):
                self.at(schedule[index][1].start_ns, partial(start_from, index))

        self.expected_bytes += sum(flow.size_bytes for _, flow in schedule)
        self.at(0, partial(start_from, 0))

    def send(
        self,
        workload: str,
        source: str,
        destination: str,
        size_bytes: int,
        then: Action | None = None,
    ) -> FlowResult:
        """Start a flow now. `then` is called if it completes."""
        if source == destination or size_bytes < 1:
            raise TreadleError(
                f"{workload}: {source} cannot send {size_bytes} bytes to {destination}"
            )
        nic, _ = self._nic(source), self._nic(destination)
        now_ns, number = self.network.clock.now_ns, len(self.flows) + 1
        ideal_ns = round(self.idle.completion_ns(source, destination, size_bytes))
        flow = FlowResult(number, workload, source, destination, size_bytes, now_ns, ideal_ns)
        port = FIRST_SOURCE_PORT + int(self._random.random() * _SOURCE_PORTS)
        with self._drivers[source].locked():
            nic.send(self._ip(destination), number + 1, size_bytes, now_ns, source_port=port)
        self.flows.append(flow)
        self.open[number] = then
        return flow

    def rate_limit_bps(self, flow: FlowResult) -> float | None:
        """Return the rate that congestion control allows a flow now, if it is under way."""
        limits = self.nics[flow.source].limits(self._ip(flow.destination), flow.number + 1)
        if not limits:
            return None
        rate_bps, window_bytes = limits
        return min(rate_bps, 8e9 * window_bytes / self.idle.longest_round_trip_ns)

    def collect_marks(self) -> None:
        """Copy the judge's counts into the flows' records."""
        ffi, lib = library()
        counts = np.empty((len(self.flows), 2), np.uint32)
        rows = ffi.from_buffer("struct sim_flow_marks[]", counts)
        lib.sim_read_marks(self.network.sim, 1, len(self.flows), rows)
        for index in np.flatnonzero(counts[:, 0]):
            self.flows[index].marks, self.flows[index].false_marks = counts[index].tolist()

    def _ip(self, endpoint: str) -> int:
        return int(self.network.fabric.endpoints[endpoint].ip)

    def _nic(self, name: str) -> Nic:
        if name not in self.nics:
            endpoint = self.network.fabric.endpoint(name)
            nic = self.nics[name] = self._new_nic(
                mac=endpoint.mac, ip=int(endpoint.ip), rate_bps=endpoint.link.rate_bps
            )
            self._drivers[name] = self.network.attach(name, nic.engine_address)
            self._drivers[name].listen(partial(self._poll, nic))
        return self.nics[name]

    def _poll(self, nic: Nic) -> None:
        for completion in nic.poll():
            self._note(self.flows[completion.queue_pair - 2], completion)

    def _note(self, flow: FlowResult, completion: Completion) -> None:
        counters = completion.counters
        if completion.outcome is Outcome.RECEIVED:
            flow.reordered_packets = counters.reordered_packets
            return
        flow.cnps, flow.timeouts = counters.cnps, counters.timeouts
        flow.resent_packets = counters.resent_packets
        then = self.open.pop(flow.number, None)
        if completion.outcome is Outcome.FAILED:
            flow.failed = True
            return
        flow.completion_ns = completion.time_ns - flow.start_ns
        if then:
            then()
