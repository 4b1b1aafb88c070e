"""The RoCE NIC's settings, and its engine as a Python object. See `c/roce/roce.h`."""

import errno
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from treadle_core.cbuild import build_library, open_library
from treadle_core.documents import Section, suggestion
from treadle_core.errors import TreadleError
from treadle_core.profiles import VIRTUAL, Profile
from treadle_core.units import DurationNs, SizeBytes
from treadle_core.wire.base import FABRIC_MAC
from treadle_host.driver import COMMON_C
from treadle_host.roce.algorithms import ALGORITHMS, ROCE_C, Algorithm

FIRST_SOURCE_PORT = 0xC000
SYSTEM_HEADERS = {"uthash.h": "uthash-dev", "zlib.h": "zlib1g-dev"}
"""The headers that the NIC's C needs, each with the Debian package that has it."""

_LEAST_TIMEOUT_NS = 16_000_000
_ROUND_TRIPS_IN_A_TIMEOUT = 3
"""One for the path, and two for its queues, which are commonly sized at a round trip each."""

_Duration = Annotated[DurationNs, Field(le=10**15)]
_Parameter = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class NicSettings(Section):
    """A NIC, as a scenario describes it."""

    algorithm: str = "dcqcn"
    parameters: Mapping[str, _Parameter] = Field(default_factory=dict)
    """Overrides of the algorithm's default parameters."""
    recovery: Literal["go-back-n", "selective-repeat"] = "go-back-n"
    payload: Annotated[SizeBytes, Field(ge=64, le=8192, multiple_of=4)] = 1024
    window: Annotated[SizeBytes, Field(le=2**40)] | None = None
    """A cap on each queue pair's bytes in flight, whatever the algorithm. 0 is no cap. By default
    it is what the pair's present rate sends in the fabric's longest round trip, and an eighth."""
    timeout: Annotated[_Duration, Field(ge=1000)] | None = None
    """The retransmission timeout. By default it follows the path's round-trip time."""
    retries: Annotated[int, Field(ge=0, lt=2**32)] = 7
    ack_every: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Packets for each ACK. This and `cnp_gap` default to the algorithm's choice."""
    cnp_gap: _Duration | None = None

    def packets_an_ack(self, algorithms: Mapping[str, Algorithm] = ALGORITHMS) -> int:
        """Return how many packets a sender may send before it asks for an ACK."""
        return self.ack_every or self.chosen(algorithms).ack_every

    def timeout_for(self, round_trip_ns: int) -> int:
        """Return the timeout of a queue pair whose ACKs take this long on an idle fabric."""
        return self.timeout or max(_LEAST_TIMEOUT_NS, _ROUND_TRIPS_IN_A_TIMEOUT * round_trip_ns)

    def chosen(self, algorithms: Mapping[str, Algorithm] = ALGORITHMS) -> Algorithm:
        """Return the algorithm that these settings name, with their parameters."""
        if self.algorithm not in algorithms:
            hint = suggestion(self.algorithm, algorithms)
            raise TreadleError(f"no congestion control is named {self.algorithm!r}{hint}")
        return algorithms[self.algorithm].tuned(self.parameters)


@dataclass(frozen=True)
class NicCounters:
    """The counters of one end of a queue pair, or of a whole NIC."""

    sent_packets: int
    resent_packets: int
    acked_bytes: int
    cnps: int
    naks: int
    timeouts: int
    received_packets: int
    received_bytes: int
    marked_packets: int
    reordered_packets: int
    bad_frames: int


_counter_values = attrgetter(*(each.name for each in fields(NicCounters)))


class Outcome(IntEnum):
    """How a message ended."""

    SENT = 0
    RECEIVED = 1
    FAILED = 2


@dataclass(frozen=True)
class Completion:
    """A message that has ended, with its queue pair's counters at that time."""

    outcome: Outcome
    peer_ip: int
    queue_pair: int
    message: int
    size_bytes: int
    time_ns: int
    counters: NicCounters


class Nic:
    """One NIC's engine. Whoever drives `engine_address` must lock it around each call."""

    def __init__(
        self,
        settings: NicSettings,
        *,
        mac: int,
        ip: int,
        rate_bps: int,
        base_rtt_ns: int,
        profile: Profile = VIRTUAL,
        live: bool = False,
        algorithms: Mapping[str, Algorithm] = ALGORITHMS,
    ) -> None:
        self._ffi, self._c = ffi, c = _interface()
        self._settings, self._base_rtt_ns = settings, base_rtt_ns
        algorithm = settings.chosen(algorithms)
        if len(algorithm.parameters) > c.ROCE_MAX_PARAMETERS:
            raise TreadleError(f"{algorithm.name} has over {c.ROCE_MAX_PARAMETERS} parameters")
        config = {
            "mac": mac,
            "gateway_mac": FABRIC_MAC,
            "ip": ip,
            "rate_bps": rate_bps,
            "base_rtt_ns": base_rtt_ns,
            "payload_bytes": settings.payload,
            "ack_every": settings.packets_an_ack(algorithms),
            "window_bytes": settings.window or 0,
            "window_follows_rate": settings.window is None,
            "retries": settings.retries,
            "cnp_gap_ns": algorithm.cnp_gap_ns if settings.cnp_gap is None else settings.cnp_gap,
            "depth_bytes": profile.cell_bytes or settings.payload + c.ROCE_DATA_OVERHEAD,
            "tick_ns": profile.tick_ns,
            "selective_repeat": settings.recovery == "selective-repeat",
            "live": live,
            "algorithm": ffi.cast("struct roce_algorithm *", algorithm.address),
            "parameters": list(algorithm.parameters.values()),
        }
        if not (nic := c.roce_new(ffi.new("struct roce_config *", config))):
            raise MemoryError
        self._nic = ffi.gc(nic, c.roce_free)

    @property
    def engine_address(self) -> int:
        """The address of its `struct engine`, which is also its `struct roce`."""
        return int(self._ffi.cast("uintptr_t", self._nic))

    @property
    def totals(self) -> NicCounters:
        """The counters of all its queue pairs, past and present."""
        return _counters(self._c.roce_totals(self._nic))

    def send(
        self,
        peer_ip: int,
        queue_pair: int,
        size_bytes: int,
        now_ns: int,
        *,
        source_port: int = FIRST_SOURCE_PORT,
        round_trip_ns: int | None = None,
        last: bool = True,
    ) -> None:
        """Queue a message. The queue pair opens if it is new, and closes after a `last` one.

        A new one's timeout follows `round_trip_ns`, or else that of the fabric's longest path.
        """
        c, timeout_ns = self._c, self._settings.timeout_for(round_trip_ns or self._base_rtt_ns)
        error = c.roce_send(
            self._nic, peer_ip, queue_pair, source_port, timeout_ns, size_bytes, last, now_ns
        )
        if error:
            problems = {
                errno.EINVAL: f"numbers go from {c.ROCE_FIRST_QUEUE_PAIR} "
                f"to {c.ROCE_LAST_QUEUE_PAIR:,}",
                errno.EPIPE: "it has had its last message",
            }
            problem = problems.get(error, os.strerror(error))
            raise TreadleError(f"cannot send on queue pair {queue_pair}: {problem}")

    def poll(self) -> list[Completion]:
        """Take the completions that have come since the last call."""
        found, each = [], self._ffi.new("struct roce_completion *")
        while self._c.roce_poll(self._nic, each):
            facts = each.peer_ip, each.queue_pair, each.message, each.size_bytes, each.time_ns
            found.append(Completion(Outcome(each.outcome), *facts, _counters(each.counters)))
        return found

    def limits(self, peer_ip: int, queue_pair: int) -> tuple[float, float] | None:
        """Return an open sender's rate in b/s and window in bytes, as its algorithm set them."""
        status = self._ffi.new("struct roce_status *")
        if not self._c.roce_sender_status(self._nic, peer_ip, queue_pair, status):
            return None
        return status.rate_bps, status.window_bytes


@cache
def roce_library() -> Path:
    """Return the NIC's shared library, for C that calls `c/roce/roce.h` itself."""
    # TAILQ_LAST and TAILQ_PREV read a link through another struct's type.
    flags = ["-flto", "-fno-semantic-interposition", "-fno-strict-aliasing", "-lm", "-lz"]
    return build_library(
        "roce",
        sorted(ROCE_C.glob("*.c")),
        include_dirs=[COMMON_C],
        flags=flags,
        system_headers=SYSTEM_HEADERS,
    )


@cache
def _interface() -> tuple[Any, Any]:
    return open_library(roce_library(), COMMON_C / "engine.h", ROCE_C / "roce.h")


def _counters(counters: Any) -> NicCounters:
    return NicCounters(*_counter_values(counters))
