"""What a bonded host and its leaves say to each other, and what the host tells the controller.

A leaf passes a host's LLDP to the controller, at a limited rate. So a host reports a silent link in
an LLDP frame, sent on a link that works. Its chassis id marks it as a report, its port id is the
silent link's index in the bond, and it holds for its time to live. All three are within the 28
bytes that come up through BF Runtime.
"""

import re
from typing import NamedTuple

from treadle_core.wire.base import ETHERNET, ETHERTYPE_LLDP, FABRIC_MAC
from treadle_core.wire.liveness import ETHERTYPE_EVENT, EVENT, PROBE, EventKind

BOND_SILENCE_NS = 30_000_000

_NEAREST_BRIDGE = 0x0180C200000E
_CHASSIS_ID = b"\x02\x0d\x07treadle-bond"  # LLDP's type 1, 13 bytes long, locally assigned
_REPORT = re.compile(re.escape(_CHASSIS_ID) + rb"\x04.\x07(\d{1,3})\x06\x02(..)", re.DOTALL)
_ANSWER = FABRIC_MAC.to_bytes(6) + ETHERTYPE_EVENT.to_bytes(2) + bytes([EventKind.PROBE])
_SEQUENCE = slice(ETHERNET.size + 4, ETHERNET.size + EVENT.size)


class SilenceReport(NamedTuple):
    """The link with this index in its bond is silent. A lifetime of 0 takes that back."""

    link: int
    lifetime_s: int


HEARTBEAT = SilenceReport(255, 0)
"""It names no link, and says only that the host's watcher runs."""
HEARTBEAT_S = 1.0


def probe_frame(source: int, *, hears_you: bool) -> bytes:
    """Return the probe of the NIC with this MAC address."""
    ethernet = ETHERNET.pack(destination=FABRIC_MAC, source=source, ether_type=ETHERTYPE_EVENT)
    probe = EVENT.pack(kind=EventKind.PROBE) + PROBE.pack(hears_you=hears_you)
    return (ethernet + probe).ljust(60, b"\0")


def read_answer(frame: bytes) -> bool | None:
    """Return whether the leaf has a live uplink, if a frame is its answer to a probe."""
    return any(frame[_SEQUENCE]) if frame.startswith(_ANSWER, 6) else None


def silence_report_frame(source: int, report: SilenceReport) -> bytes:
    """Return the frame in which the NIC with this MAC address sends a report."""
    ethernet = ETHERNET.pack(destination=_NEAREST_BRIDGE, source=source, ether_type=ETHERTYPE_LLDP)
    index = b"\x07%d" % report.link
    port_id, time_to_live = (
        bytes([4, len(index)]) + index,
        b"\x06\x02" + report.lifetime_s.to_bytes(2),
    )
    return (ethernet + _CHASSIS_ID + port_id + time_to_live).ljust(60, b"\0")


def read_silence_report(frame: bytes) -> SilenceReport | None:
    """Return the report in an LLDP frame, if it is one."""
    found = _REPORT.match(frame, ETHERNET.size)
    return SilenceReport(int(found[1]), int.from_bytes(found[2])) if found else None
