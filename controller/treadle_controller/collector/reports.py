"""Reads telemetry reports, and joins them into the paths that packets took."""

from collections import OrderedDict, deque
from dataclasses import dataclass

from treadle_core.wire import telemetry as wire
from treadle_core.wire.base import ETHERNET, ETHERTYPE_IPV4, IPV4, PROTOCOL_UDP, TRANSPORT, UDP
from treadle_core.wire.layout import TruncatedError

_KEPT = 4096
_GROUP_AT = ETHERNET.size + IPV4.size + UDP.size
_REPORT_AT = _GROUP_AT + wire.REPORT_GROUP.size

Hop = dict[str, int]
"""The metadata that was asked for, in the target's units."""


@dataclass(frozen=True)
class Flow:
    """A packet's addresses and ports."""

    source: int
    destination: int
    protocol: int
    source_port: int
    destination_port: int


@dataclass(frozen=True)
class PacketPath:
    """One watched packet's hops, from the first to the last."""

    number: int
    flow: Flow
    hops: tuple[Hop, ...]
    complete: bool
    """False if a hop found no room for its metadata."""


class Collector:
    """Keeps the latest paths. See `p4src/v1model/telemetry.p4` for why each takes two reports."""

    def __init__(self) -> None:
        self.paths: deque[PacketPath] = deque(maxlen=_KEPT)
        self.count = self.malformed = 0
        self._stacks: OrderedDict[tuple[int, ...], deque[tuple[list[Hop], bool]]] = OrderedDict()

    def take(self, frame: bytes) -> bool:
        """Read `frame` if it is a report, and tell whether it was."""
        if frame[12:14] != ETHERTYPE_IPV4.to_bytes(2):
            return False
        try:
            self._read(frame)
        except (TruncatedError, KeyError):
            self.malformed += 1
        return True

    def _read(self, frame: bytes) -> None:
        node = wire.REPORT_GROUP.unpack(frame, _GROUP_AT)["node"]
        report = wire.REPORT.unpack(frame, _REPORT_AT)
        at = _REPORT_AT + wire.REPORT.size
        local = wire.hop_layout(report["metadata_bits"]).unpack(frame, at)
        at += 4 * report["metadata_words"] + ETHERNET.size
        ip = IPV4.unpack(frame, at)
        at += 4 * ip["header_words"]
        ports = TRANSPORT.unpack(frame, at)
        # Packets that a switch takes in one batch share a time, so the flow tells them apart.
        arrival = node, local["ingress_time"], ip["source"], ip["destination"]
        if ip["protocol"] == PROTOCOL_UDP and ports["destination_port"] == wire.UDP_PORT_INT:
            stack = _read_stack(frame, at + UDP.size)
            self._stacks.setdefault((*arrival, ports["source_port"]), deque(maxlen=_KEPT)).append(
                stack
            )
            if len(self._stacks) > _KEPT:
                self._stacks.popitem(last=False)
            return
        entropy = ports["source_port"] ^ int.from_bytes(
            ports["destination_port"].to_bytes(2), "little"
        )
        waiting = self._stacks.get((*arrival, entropy))
        hops, complete = waiting.popleft() if waiting else ([], True)
        flow = Flow(ip["source"], ip["destination"], ip["protocol"], **ports)
        self.count += 1
        self.paths.append(PacketPath(self.count, flow, (*hops, {"node": node, **local}), complete))


def _read_stack(frame: bytes, at: int) -> tuple[list[Hop], bool]:
    end = at + wire.INT_SHIM.size + 4 * wire.INT_SHIM.unpack(frame, at)["words"]
    at += wire.INT_SHIM.size
    header = wire.INT_MD.unpack(frame, at)
    layout = wire.hop_layout(header["instructions"], header["domain_instructions"])
    starts = range(at + wire.INT_MD.size, end, layout.size) if layout.size else range(0)
    hops = [layout.unpack(frame, start) for start in reversed(starts)]
    return hops, not (header["hops_exceeded"] or header["mtu_exceeded"])
