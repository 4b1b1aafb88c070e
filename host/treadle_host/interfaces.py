"""This server's network interfaces."""

import socket
from contextlib import suppress

from treadle_core.errors import TreadleError

_BUFFER_BYTES = 8 << 20
_SO_RCVBUFFORCE = 33


def packet_socket(interface: str, ether_type: int) -> socket.socket:
    """Return a socket that sends whole frames, and receives those of one EtherType."""
    try:
        packets = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    except PermissionError:
        raise TreadleError(
            "Treadle sends its own Ethernet frames, which needs CAP_NET_RAW: run this program "
            "with `treadle lab exec HOST --`, or give it that capability"
        ) from None
    packets.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
    with suppress(PermissionError):  # then net.core.rmem_max is the limit
        packets.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
    try:
        packets.bind((interface, ether_type))
    except OSError as error:
        packets.close()
        raise TreadleError(f"cannot use interface {interface}: {error.strerror}") from None
    return packets


def interfaces_by_mac(only: str | None = None) -> dict[int, str]:
    """Return the names of the Ethernet interfaces, or of just one, by MAC address."""
    found = {}
    for name in [only] if only else [name for _, name in socket.if_nameindex()]:
        with packet_socket(name, 0) as packets:
            mac = packets.getsockname()[4]
        if len(mac) == 6 and any(mac):
            found[int.from_bytes(mac)] = name
    return found
