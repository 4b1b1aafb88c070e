"""Link probes, and the messages about them. See `p4src/v1model/liveness.p4`."""

from typing import NamedTuple

from treadle_controller.entries import default, group
from treadle_controller.state import Mechanism, Planned, State
from treadle_core.wire.base import ETHERNET
from treadle_core.wire.liveness import ETHERTYPE_EVENT, EVENT, LINK_REPORT, LOSS_REPORT, EventKind

GROUP_PROBES = 1

_ETHERNET = ETHERNET.pack(ether_type=ETHERTYPE_EVENT)
_REPORT_START = _ETHERNET[12:] + bytes([EventKind.LINK_REPORT])
_LOSS_START = _ETHERNET[12:] + bytes([EventKind.LOSS_REPORT])
_LOSS_REPORTS = 5  # at most, from one port, in the time for which a loss must persist
_SETS_AT = ETHERNET.size + EVENT.size
_SET_BYTES = LINK_REPORT.size // 2


class Liveness(Mechanism):
    """Has each switch probe its neighbours, and keep its own clock where it has no generator."""

    name = "liveness"

    def plan(self, state: State) -> Planned:
        pacer = [] if state.profile.has_events else [state.profile.pacer_port]
        period_ns = state.fabric.spec.telemetry.loss.persistence // _LOSS_REPORTS
        period = max(1, period_ns // state.profile.tick_ns)
        losses = default("loss_reporting", "report_losses", period=period)
        for name, switch in state.fabric.switches.items():
            ports = [port.number for port in switch.fabric_ports]
            port_set = sum(1 << port for port in ports)
            probing = default("probing", "send_probes", ports=port_set, group=GROUP_PROBES)
            yield name, (group(GROUP_PROBES, ports + pacer), probing, losses)


class LinkReport(NamedTuple):
    """A switch's view of its ports. Bit n stands for port n."""

    no_carrier: int
    silent: int


class LossReport(NamedTuple):
    """The frames on the way to a port, up to one probe. Each count is modulo 2^32."""

    port: int
    sent: int
    received: int
    discarded: int
    """Those that crossed the link, and found no room at the port."""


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


def read_loss_report(frame: bytes) -> LossReport | None:
    """Return the loss report in a packet from a switch, if it is one."""
    if frame[12:15] != _LOSS_START or len(frame) < _SETS_AT + LOSS_REPORT.size:
        return None
    port = EVENT.unpack(frame, ETHERNET.size)["port"]
    return LossReport(port, **LOSS_REPORT.unpack(frame, _SETS_AT))


def link_report_frame(report: LinkReport) -> bytes:
    """Return the packet in which a switch would make this report."""
    return _ETHERNET + EVENT.pack(kind=EventKind.LINK_REPORT) + LINK_REPORT.pack(**report._asdict())


def loss_report_frame(report: LossReport) -> bytes:
    """Return the packet in which a switch would make this report."""
    counts = report._asdict()
    event = EVENT.pack(kind=EventKind.LOSS_REPORT, port=counts.pop("port"))
    return _ETHERNET + event + LOSS_REPORT.pack(**counts)
