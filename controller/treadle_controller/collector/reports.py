"""Python's interface to the C in `c/`, which parses telemetry reports and keeps their records."""

import errno
import os
import socket
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from treadle_controller.collector.views import ReportCounts
from treadle_controller.fabric.telemetry import OtherSwitches
from treadle_core.cbuild import build_library, open_library
from treadle_core.wire import telemetry as wire
from treadle_core.wire.base import ETHERTYPE_IPV4
from treadle_core.wire.icmp import may_need_error

_C = Path(__file__).parent / "c"
_IPV4 = ETHERTYPE_IPV4.to_bytes(2)
_REPORTED = wire.INT_PORTS | wire.INT_LATENCY | wire.INT_QUEUE | wire.INT_INGRESS_TIME
_hop_layout = lru_cache(64)(wire.hop_layout)

OTHER, IP, MULTICAST, AGGREGATION, IPV6 = range(5)
"""`enum flow_kind`."""

Hop = dict[str, int]
"""The metadata that was asked for and available, in the target's units."""


@dataclass(frozen=True)
class Flow:
    """A packet's addresses and ports. `struct flow_key` says what they are for other kinds."""

    source: int
    destination: int
    protocol: int
    source_port: int
    destination_port: int
    kind: int = IP
    scope: int = 0
    """Tells apart tenants that have the same addresses: see `addresses.py`."""


FlowFilter = Callable[[Flow], bool]


@dataclass(frozen=True)
class PacketPath:
    """One watched packet's hops, from the first to the last."""

    number: int
    flow: Flow
    hops: tuple[Hop, ...]
    complete: bool
    """False if a hop found no room for its metadata, or the report had only some of the hops."""


class FlowRecord(NamedTuple):
    """A watched flow's latest path."""

    path: PacketPath
    seen_ns: int
    path_changes: int


class Sighting(NamedTuple):
    """The sums of a flow's reports from one port. `detail` is the queue or the drop reason."""

    flow: Flow
    node: int
    port: int
    detail: int
    reports: int
    depth_sum: int
    peak_depth: int
    latency_sum: int
    timed: int
    """How many of the reports had a latency."""


class Branch(NamedTuple):
    """One hop of a job's multicast or aggregation, or of a flow that each switch reports apart."""

    flow: Flow
    hop: Hop
    seen_ns: int


def is_report(frame: bytes) -> bool:
    """Tell a report from the other packets that come by a switch's CPU port.

    A host's own IPv4 packet comes that way only if it has expired or is too large. No report is
    either, so no host can forge one.
    """
    return frame[12:14] == _IPV4 and not may_need_error(frame)


@cache
def library() -> tuple[Any, Any]:
    """Return cffi's `(ffi, lib)` for `collector.h`."""
    return open_library(build_library("collector", sorted(_C.glob("*.c"))), _C / "collector.h")


@cache
def unshown_reasons() -> dict[int, str]:
    """Return the name of each reason in `enum unshown`."""
    names = library()[0].typeof("enum unshown").elements.items()
    prefix = "UNSHOWN_"
    return {n: name.removeprefix(prefix).lower() for n, name in names if name.startswith(prefix)}


class Collector:
    """Keeps the latest paths, flows and samples in tables of a fixed size.

    See `p4src/v1model/report_triggers.p4` for why a path takes two reports. `seed` is that of
    the tables' hash function. Any thread may pass it reports, and one may read.
    """

    def __init__(self, seed: int = 0) -> None:
        self._ffi, self._c = library()
        if not (collector := self._c.collector_new(seed)):
            raise MemoryError
        self._collector = self._ffi.gc(collector, self._c.collector_free)
        new = self._ffi.new_allocator(should_clear_after_alloc=False)  # unused pages cost nothing
        self._paths = new("struct path[]", self._c.COLLECTOR_PATHS)
        self._flows = new("struct flow[]", self._c.COLLECTOR_FLOWS)
        self._sightings = new("struct sighting[]", self._c.COLLECTOR_SIGHTINGS)
        self.configure(OtherSwitches())

    def configure(self, settings: OtherSwitches) -> None:
        """Say how switches that do not run Treadle's program mark and extend INT."""
        fields = [(each.domain, each.instruction, each.words) for each in settings.source_only]
        dscps = sum(1 << dscp for dscp in set(settings.dscp))
        members = dscps, settings.probe_marker or 0, settings.udp_port, len(fields), fields
        self._c.collector_configure(
            self._collector, self._ffi.new("struct int_settings *", members)
        )

    def set_scopes(self, scope_by_mac: Mapping[int, int]) -> None:
        """Give each flow the scope of its Ethernet destination, or else of its source."""
        scopes = self._ffi.new("struct mac_scope[]", sorted(scope_by_mac.items()))
        if not self._c.collector_set_scopes(self._collector, scopes, len(scopes)):
            raise MemoryError

    def take(self, frame: bytes, now_ns: int = 0) -> bool:
        """Read `frame` if it is a report, and tell whether it was."""
        if is_report(frame):
            self._c.collector_take(self._collector, bytes(frame), len(frame), True, now_ns)
        return is_report(frame)

    def take_datagram(self, payload: bytes, now_ns: int = 0) -> None:
        """Read a report's UDP payload."""
        self._c.collector_take(self._collector, payload, len(payload), False, now_ns)

    def receive(self, source: socket.socket, *, framed: bool = False) -> int:
        """Wait for some payloads, or frames, and read them with the GIL free. Return how many."""
        count: int = self._c.collector_receive(self._collector, source.fileno(), framed)
        if count < 0 and (error := self._ffi.errno) not in (errno.EINTR, errno.EAGAIN):
            raise OSError(error, os.strerror(error))
        return max(count, 0)

    @property
    def counts(self) -> ReportCounts:
        """The totals so far."""
        counts = self._c.collector_counts(self._collector)
        totals = {each.name: getattr(counts, each.name) for each in fields(ReportCounts)}
        totals["unshown"] = {
            name: counts.unshown[n] for n, name in unshown_reasons().items() if counts.unshown[n]
        }
        return ReportCounts(**totals)

    @property
    def count(self) -> int:
        """How many paths there have been."""
        return self.counts.paths

    @property
    def malformed(self) -> int:
        """How many datagrams could not be read to their end."""
        return self.counts.malformed

    @property
    def paths(self) -> deque[PacketPath]:
        """The latest paths."""
        return deque(self.paths_after(0))

    def paths_after(self, number: int, wanted: FlowFilter | None = None) -> list[PacketPath]:
        """Return the paths since path `number` that are still kept, and `wanted`."""
        paths = self._paths[0 : self._c.collector_paths(self._collector, number, self._paths)]
        return [self._path(each) for each in paths if not wanted or wanted(_flow(each.flow, each))]

    def flows(
        self, since_ns: int, limit: int, wanted: FlowFilter | None = None
    ) -> tuple[list[FlowRecord], int]:
        """Return the slowest flows, and how many there are. Forget any from before `since_ns`."""
        count = self._c.collector_flows(self._collector, max(since_ns, 0), self._flows)
        found = [
            each
            for each in self._flows[0:count]
            if not wanted or wanted(_flow(each.path.flow, each.path))
        ]
        found.sort(key=lambda each: each.stack_latency + each.path.last.latency, reverse=True)
        slowest = [
            FlowRecord(self._path(f.path), f.seen_ns, f.route_changes) for f in found[:limit]
        ]
        return slowest, len(found)

    def branches(self, since_ns: int) -> list[Branch]:
        """Return the hops of jobs' flows. Forget any from before `since_ns`."""
        count = self._c.collector_branches(self._collector, max(since_ns, 0), self._sightings)
        return [
            Branch(_flow(each.key.flow, each), _last_hop(each.latest), each.seen_ns)
            for each in self._sightings[0:count]
        ]

    def take_samples(self) -> tuple[list[Sighting], list[Sighting]]:
        """Return what was seen in queues, and what was seen dropped, since the last call."""
        queued: list[Sighting] = []
        dropped: list[Sighting] = []
        count = self._c.collector_samples(self._collector, self._sightings)
        for each in self._sightings[0:count]:
            key = each.key
            sums = each.count, each.depth_sum, each.peak_depth, each.latency_sum, each.timed
            sighting = Sighting(_flow(key.flow, each), key.node, key.port, key.detail, *sums)
            (queued if key.kind == self._c.SEEN_QUEUED else dropped).append(sighting)
        return queued, dropped

    def _path(self, path: Any) -> PacketPath:
        stack = path.stack
        data = self._ffi.buffer(stack.data, stack.bytes)[:]
        starts = reversed(range(0, stack.bytes, stack.hop_bytes or 1))
        hops = [_stacked_hop(stack, data[start : start + stack.hop_bytes]) for start in starts]
        last = _last_hop(path.last)
        if hops and hops[-1].get("node") == last["node"]:  # the sink pushed its own hop
            hops[-1] |= last
        elif path.last.metadata_bits or not hops:
            hops.append(last)
        return PacketPath(path.number, _flow(path.flow, path), tuple(hops), bool(stack.complete))


def _flow(key: Any, record: Any) -> Flow:
    addresses = key.source, key.destination
    if key.kind == IPV6:
        addresses = divmod(int.from_bytes(bytes(record.ipv6)), 1 << 128)
    return Flow(
        *addresses, key.protocol, key.source_port, key.destination_port, key.kind, key.scope
    )


def _stacked_hop(stack: Any, data: bytes) -> Hop:
    """Read one hop of a stack. A switch fills with ones whatever it cannot supply."""
    hop = _hop_layout(stack.instructions, stack.domain_instructions).unpack(data)
    if b"\xff" * 4 in data:
        for widths in (_hop_layout(stack.instructions & 1 << bit).widths for bit in range(16)):
            if all(hop[name] == (1 << bits) - 1 for name, bits in widths.items()):
                hop = {name: value for name, value in hop.items() if name not in widths}
    return hop


def _last_hop(hop: Any) -> Hop:
    names = _hop_layout(wire.INT_NODE | hop.known_bits & _REPORTED).widths
    return {name: getattr(hop, name) for name in names}
