"""Link probes, and the messages about them. See `p4src/v1model/liveness.p4`."""

from typing import NamedTuple

from treadle_controller.entries import default, group
from treadle_controller.state import Mechanism, Planned, State
from treadle_core.wire.base import ETHERNET
from treadle_core.wire.liveness import ETHERTYPE_EVENT, EVENT, LINK_REPORT, EventKind

GROUP_PROBES = 1

_ETHERNET = ETHERNET.pack(ether_type=ETHERTYPE_EVENT)
_REPORT_START = _ETHERNET[12:] + bytes([EventKind.LINK_REPORT])
_SETS_AT = ETHERNET.size + EVENT.size
_SET_BYTES = LINK_REPORT.size // 2


class Liveness(Mechanism):
    """Has each switch probe its neighbours, and keep its own clock where it has no generator."""

    name = "liveness"

    def plan(self, state: State) -> Planned:
        pacer = [] if state.profile.has_events else [state.profile.pacer_port]
        for name, switch in state.fabric.switches.items():
            ports = [port.number for port in switch.fabric_ports]
            port_set = sum(1 << port for port in ports)
            probing = default("probing", "send_probes", ports=port_set, group=GROUP_PROBES)
            yield name, (group(GROUP_PROBES, ports + pacer), probing)


class LinkReport(NamedTuple):
    """A switch's view of its ports. Bit n stands for port n."""

    no_carrier: int
    silent: int


def event_frame(kind: EventKind, **fields: int) -> bytes:
    """Return an event, to be sent to a switch's event port."""
    return (_ETHERNET + EVENT.pack(kind=kind, **fields)).ljust(60, b"\0")


def read_link_report(frame: bytes) -> LinkReport | None:
    """Return the link report in a packet from a switch, if it is one."""
    if frame[12:15] != _REPORT_START or len(frame) < _SETS_AT + LINK_REPORT.size:
        return None
    middle = _SETS_AT + _SET_BYTES  # sliced by hand, since this is on the reaction's path
    return LinkReport(
        int.from_bytes(frame[_SETS_AT:middle]), int.from_bytes(frame[middle : middle + _SET_BYTES])
    )


def link_report_frame(report: LinkReport) -> bytes:
    """Return the packet in which a switch would make this report."""
    return _ETHERNET + EVENT.pack(kind=EventKind.LINK_REPORT) + LINK_REPORT.pack(**report._asdict())
