"""Which servers LLDP has found on the switches' ports.

A server can claim to be anything. So what it says of itself changes no route and takes no link
down. At worst it raises an alert, about the one link that it came by.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from treadle_controller.fabric import End, Fabric, Port
from treadle_controller.health.lldp import Announcement
from treadle_core.wire.base import format_mac

Cabling = Literal["right", "wrong", "unknown"]


class Neighbour(NamedTuple):
    """A device on a port, and whether the fabric file puts it there.

    One that the file does not know is not wrong: the firmware of the right NIC may speak LLDP under
    the NIC's factory address.
    """

    name: str
    cabling: Cabling


class _Heard(NamedTuple):
    announcement: Announcement
    until_ns: int


class Neighbours:
    """Keeps one announcement for each port, and judges it by the present fabric when asked."""

    def __init__(self) -> None:
        self._heard: defaultdict[str, dict[int, _Heard]] = defaultdict(dict)

    def on_lldp(self, fabric: Fabric, end: End, announcement: Announcement, now_ns: int) -> None:
        """Take an announcement. An unknown device does not displace a known one."""
        heard, port = self._heard[end.node], fabric.switches[end.node].port_at[end.port]
        if (old := self.at(fabric, end, now_ns)) and (
            heard[end.port].announcement.mac != announcement.mac
        ):
            is_unknown = _judged(fabric, port, announcement).cabling == "unknown"
            if not announcement.lifetime_s or (is_unknown and old.cabling != "unknown"):
                return
        heard[end.port] = _Heard(announcement, now_ns + announcement.lifetime_s * 10**9)

    def on_carriers(self, switch: str, no_carrier: int) -> None:
        """Forget the devices on the ports in this bitmap, since their cables may be moving."""
        if heard := self._heard.get(switch):
            self._heard[switch] = {n: each for n, each in heard.items() if not no_carrier >> n & 1}

    def at(self, fabric: Fabric, end: End, now_ns: int) -> Neighbour | None:
        """Return the device on a switch's port, unless none has been heard lately."""
        heard, switch = self._heard.get(end.node, {}).get(end.port), fabric.switches.get(end.node)
        if heard and now_ns < heard.until_ns and switch and end.port in switch.port_at:
            return _judged(fabric, switch.port_at[end.port], heard.announcement)
        return None

    def misplaced(self, fabric: Fabric, now_ns: int) -> Iterator[tuple[End, str]]:
        """Yield each port that has the wrong device, and that device's name."""
        for end in (End(name, number) for name, heard in self._heard.items() for number in heard):
            if (found := self.at(fabric, end, now_ns)) and found.cabling == "wrong":
                yield end, found.name


def _judged(fabric: Fabric, port: Port, announcement: Announcement) -> Neighbour:
    """A MAC address names one NIC. A host name, with or without its domain, is the next best."""
    is_expected = port.endpoint and port.endpoint.mac == announcement.mac  # a bond may share one
    if nic := port.endpoint if is_expected else fabric.endpoint_by_mac.get(announcement.mac):
        return Neighbour(nic.name, "right" if nic == port.endpoint else "wrong")
    if announcement.switch_port:
        return Neighbour(str(announcement.switch_port), "wrong")
    if (host := announcement.name.partition(".")[0]) in fabric.hosts:
        return Neighbour(host, "right" if host == port.peer.node else "wrong")
    return Neighbour(f"{announcement.name} {format_mac(announcement.mac)}".strip(), "unknown")
