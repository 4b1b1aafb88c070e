"""The WAN transport's limits, and what it knows of a peer. See `c/wan/wan.h`."""

from dataclasses import dataclass

from treadle_host.roce.algorithms import Algorithm

UDP_PORT_WAN = 49149
MAX_PATHS = 16
MAX_GROUP, MAX_PARITY = 192, 64
PACKETS_AN_ACK = 32
PLACE_SHIFT = 24
"""A queue pair's highest byte is the peer's place among the NICs that share its address."""

ALGORITHM = Algorithm(name="wan", source=None)
"""It is part of the engine, and has no parameters."""


@dataclass(frozen=True)
class PeerStatus:
    """What all of a NIC's connections to one peer share."""

    rate_bps: float
    loss: float
    burst_packets: float
    """This and `loss` are estimates of random loss, which err high while little has been sent."""
    round_trip_ns: int
    acked_bytes: int
    parity_packets: int
    rate_cuts: int
    paths_left: int
    """How often a path was given up for another."""
    paths_in_use: int
    log_bytes: int
    """The memory for the packets in flight, and for those to be resent."""
