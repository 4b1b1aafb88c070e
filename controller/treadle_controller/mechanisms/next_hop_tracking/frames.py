"""A leaf's ARP requests (RFC 826), neighbour solicitations (RFC 4861) and echoes, to one MAC."""

from ipaddress import IPv4Address, IPv6Address

from treadle_core.wire.base import (
    ETHERNET,
    ETHERTYPE_IPV4,
    FABRIC_MAC,
    IPV4,
    PROTOCOL_UDP,
    UDP,
    internet_checksum,
)
from treadle_core.wire.ipv6 import ETHERTYPE_IPV6, IPV6, PROTOCOL_ICMPV6

_ETHERTYPE_ARP = 0x0806
_ARP_REQUEST = b"\0\1" + ETHERTYPE_IPV4.to_bytes(2) + bytes([6, 4]) + b"\0\1"
_SOLICITATION = bytes([135, 0])  # its type and code
_SOURCE_MAC_OPTION = bytes([1, 1]) + FABRIC_MAC.to_bytes(6)
_SHORTEST_FRAME_BYTES = 60
_ECHO_PORTS = {"source_port": 49152, "destination_port": 3785}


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


def echo(mac: int, border: IPv4Address | IPv6Address) -> bytes:
    """Return a packet from the border's address to itself, which a router forwards straight back.

    This is the echo of Bidirectional Forwarding Detection (BFD, RFC 5881). It needs no BFD on the
    router, nor any control plane.
    """
    covered = border.packed * 2 + PROTOCOL_UDP.to_bytes(2) + UDP.size.to_bytes(2)
    checksum = internet_checksum(covered + UDP.pack(length=UDP.size, **_ECHO_PORTS))
    udp = UDP.pack(length=UDP.size, checksum=checksum or 0xFFFF, **_ECHO_PORTS)
    fields = {"source": int(border), "destination": int(border), "protocol": PROTOCOL_UDP}
    if border.version == 6:
        ether_type = ETHERTYPE_IPV6
        header = IPV6.pack(version=6, payload_length=UDP.size, ttl=255, **fields)
    else:
        fields |= {
            "version": 4,
            "header_words": 5,
            "total_length": IPV4.size + UDP.size,
            "ttl": 255,
        }
        ether_type = ETHERTYPE_IPV4
        header = IPV4.pack(checksum=internet_checksum(IPV4.pack(**fields)), **fields)
    ethernet = ETHERNET.pack(destination=mac, source=FABRIC_MAC, ether_type=ether_type)
    return (ethernet + header + udp).ljust(_SHORTEST_FRAME_BYTES, b"\0")
