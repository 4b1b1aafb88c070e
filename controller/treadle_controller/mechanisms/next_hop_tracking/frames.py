"""A leaf's own ARP requests (RFC 826) and neighbour solicitations (RFC 4861), to a known MAC."""

from ipaddress import IPv4Address, IPv6Address

from treadle_core.wire.base import ETHERNET, ETHERTYPE_IPV4, FABRIC_MAC, internet_checksum
from treadle_core.wire.ipv6 import ETHERTYPE_IPV6, IPV6, PROTOCOL_ICMPV6

_ETHERTYPE_ARP = 0x0806
_ARP_REQUEST = b"\0\1" + ETHERTYPE_IPV4.to_bytes(2) + bytes([6, 4]) + b"\0\1"
_SOLICITATION = bytes([135, 0])  # its type and code
_SOURCE_MAC_OPTION = bytes([1, 1]) + FABRIC_MAC.to_bytes(6)
_SHORTEST_FRAME_BYTES = 60


def arp_request(mac: int, sender: IPv4Address, target: IPv4Address) -> bytes:
    """Return the frame that asks the device at `mac` whether it has the address `target`."""
    ethernet = ETHERNET.pack(destination=mac, source=FABRIC_MAC, ether_type=_ETHERTYPE_ARP)
    ends = FABRIC_MAC.to_bytes(6) + sender.packed + bytes(6) + target.packed
    return (ethernet + _ARP_REQUEST + ends).ljust(_SHORTEST_FRAME_BYTES, b"\0")


def neighbour_solicitation(mac: int, sender: IPv6Address, target: IPv6Address) -> bytes:
    """Return the same for IPv6."""
    ethernet = ETHERNET.pack(destination=mac, source=FABRIC_MAC, ether_type=ETHERTYPE_IPV6)
    body = bytes(4) + target.packed + _SOURCE_MAC_OPTION
    size_bytes = len(body) + 4
    fields = {"source": int(sender), "destination": int(target), "protocol": PROTOCOL_ICMPV6}
    header = IPV6.pack(version=6, payload_length=size_bytes, ttl=255, **fields)
    covered = header[8:] + size_bytes.to_bytes(2) + PROTOCOL_ICMPV6.to_bytes(2)
    checksum = internet_checksum(covered + _SOLICITATION + body)
    return ethernet + header + _SOLICITATION + checksum.to_bytes(2) + body
