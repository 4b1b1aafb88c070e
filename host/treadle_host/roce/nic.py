"""A NIC's engine as a Python object. See `c/roce/roce.h`, `c/spray/spray.h` and `c/wan/wan.h`."""

import errno
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from treadle_core.cbuild import build_library, open_library
from treadle_core.errors import TreadleError
from treadle_core.profiles import VIRTUAL, Profile
from treadle_core.wire.base import FABRIC_MAC
from treadle_host.driver import C_FOLDER, COMMON_C
from treadle_host.roce.algorithms import ALGORITHMS, NIC_C, Algorithm
from treadle_host.roce.settings import NicSettings
from treadle_host.roce.spray import RCCC
from treadle_host.roce.wan import PeerStatus

FIRST_SOURCE_PORT = 0xC000
SYSTEM_HEADERS = {"uthash.h": "uthash-dev", "zlib.h": "zlib1g-dev"}
"""The headers that the NIC's C needs, each with the Debian package that has it."""
_WAN_HEADERS = {"isa-l/erasure_code.h": "libisal-dev"}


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
    trimmed_packets: int = 0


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
    data: memoryview | None = None
    """A received message's bytes, if the NIC keeps them."""


class Role(NamedTuple):
    """How a NIC that carries a job's bytes differs. `struct roce_config` has these fields, and
    `struct wan_config` has `partition`, `kept_bytes` and `place`.
    """

    partition: int = 0xFFFF
    receiver_mask: int = 0
    receiver_bits: int = 0
    kept_bytes: int = 0
    tail_probes: bool = False
    fills_interface: bool = False
    place: int = 0


TEST_TRAFFIC = Role()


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
        role: Role = TEST_TRAFFIC,
    ) -> None:
        transport = settings.transport
        self._ffi, self._c = ffi, _ = engine_interface(transport)
        self._settings, self._base_rtt_ns = settings, base_rtt_ns
        algorithm = settings.chosen(algorithms)
        config = {
            "mac": mac,
            "gateway_mac": FABRIC_MAC,
            "ip": ip,
            "rate_bps": rate_bps,
            "payload_bytes": settings.payload,
            "window_bytes": settings.window or 0,
            "retries": settings.retries,
            "live": live,
        }
        if transport == "wan":
            config |= _wan_config(settings, role)
        elif transport == "spray":
            config |= _spray_config(settings, algorithm, rate_bps, base_rtt_ns)
        else:
            config |= _roce_config(settings, algorithm, profile, role, base_rtt_ns)
            config["ack_every"] = settings.packets_an_ack(algorithms)
        if not (nic := self._function("new")(ffi.new(f"struct {transport}_config *", config))):
            raise MemoryError
        self._nic = ffi.gc(nic, self._function("free"))
        self._send, self._poll = self._function("send"), self._function("poll")

    @property
    def engine_address(self) -> int:
        """The address of its `struct engine`, which is also that of its own struct."""
        return int(self._ffi.cast("uintptr_t", self._nic))

    @property
    def context_hooks_address(self) -> int:
        """The address of its transport's `struct context_hooks`, for a model of NIC hardware."""
        return int(self._ffi.cast("uintptr_t", self._function("context_hooks")()))

    @property
    def totals(self) -> NicCounters:
        """The counters of all its queue pairs, past and present."""
        return _counters(self._function("totals")(self._nic))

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
        data: bytes | bytearray | None = None,
    ) -> None:
        """Queue a message. The queue pair opens if it is new, and closes after a `last` one.

        A new one's timeout follows `round_trip_ns`, or else that of the fabric's longest path.
        Without `data` the message is zeros. Spraying takes none: keep it until its completion.
        """
        c, time_ns = self._c, round_trip_ns or self._base_rtt_ns
        if self._settings.transport != "wan":  # that one works out its own timeouts
            time_ns = self._settings.timeout_for(time_ns)
        message = self._nic, peer_ip, queue_pair, source_port, time_ns, size_bytes, last, now_ns
        if data is None:
            error = self._send(*message)
        else:
            error = self._function("send_bytes")(*message, self._ffi.from_buffer("uint8_t[]", data))
        if error:
            problems = {
                errno.EINVAL: f"numbers go from {c.NIC_FIRST_QUEUE_PAIR} "
                f"to {c.NIC_LAST_QUEUE_PAIR:,}",
                errno.EPIPE: "it has had its last message",
            }
            problem = problems.get(error, os.strerror(error))
            raise TreadleError(f"cannot send on queue pair {queue_pair}: {problem}")

    def poll(self) -> list[Completion]:
        """Take the completions that have come since the last call."""
        found, each = [], self._ffi.new("struct nic_completion *")
        while self._poll(self._nic, each):
            facts = each.peer_ip, each.queue_pair, each.message, each.size_bytes, each.time_ns
            data = None
            if each.data:
                owned = self._ffi.gc(each.data, self._function("free_data"))
                data = memoryview(self._ffi.buffer(owned, each.size_bytes))
            found.append(Completion(Outcome(each.outcome), *facts, _counters(each.counters), data))
        return found

    def leave(self) -> bool:
        """Repeat a RoCE or WAN NIC's last ACKs before it stops. Call it until it returns True."""
        return bool(self._function("leave")(self._nic))

    def peer_status(self, peer_ip: int, place: int = 0) -> PeerStatus | None:
        """Return what a WAN NIC knows of a peer that it has sent to."""
        status = self._ffi.new("struct wan_peer_status *")
        if not self._c.wan_peer_status(self._nic, peer_ip, place, status):
            return None
        return PeerStatus(*(getattr(status, each.name) for each in fields(PeerStatus)))

    def moved_bytes(self, peer_ip: int, queue_pair: int) -> int:
        """Return the bytes that a WAN NIC has received and had acknowledged under that number."""
        status = self._ffi.new("struct nic_status *")
        self._c.wan_sender_status(self._nic, peer_ip, queue_pair, status)
        received_bytes = self._c.wan_received_bytes(self._nic, peer_ip, queue_pair)
        return int(status.counters.acked_bytes + received_bytes)

    def limits(self, peer_ip: int, queue_pair: int) -> tuple[float, float] | None:
        """Return an open sender's rate in b/s and window in bytes, as its algorithm set them."""
        status = self._ffi.new("struct nic_status *")
        if not self._function("sender_status")(self._nic, peer_ip, queue_pair, status):
            return None
        return status.rate_bps, status.window_bytes

    def _function(self, name: str) -> Any:
        """The engines have the same functions, each with its transport's name in front."""
        return getattr(self._c, f"{self._settings.transport}_{name}")


def _roce_config(
    settings: NicSettings, algorithm: Algorithm, profile: Profile, role: Role, base_rtt_ns: int
) -> dict[str, Any]:
    ffi, c = engine_interface("roce")
    if len(algorithm.parameters) > c.ROCE_MAX_PARAMETERS:
        raise TreadleError(f"{algorithm.name} has over {c.ROCE_MAX_PARAMETERS} parameters")
    return {
        **{name: value for name, value in role._asdict().items() if name != "place"},
        "base_rtt_ns": base_rtt_ns,
        "window_follows_rate": settings.window is None,
        "cnp_gap_ns": algorithm.cnp_gap_ns if settings.cnp_gap is None else settings.cnp_gap,
        "depth_bytes": profile.cell_bytes or settings.payload + c.ROCE_DATA_OVERHEAD,
        "tick_ns": profile.tick_ns,
        "selective_repeat": settings.recovery == "selective-repeat",
        "algorithm": ffi.cast("struct roce_algorithm *", algorithm.address),
        "parameters": list(algorithm.parameters.values()),
    }


def _spray_config(
    settings: NicSettings, algorithm: Algorithm, rate_bps: int, base_rtt_ns: int
) -> dict[str, Any]:
    """By default a bandwidth-delay product (BDP) brings at least four ACKs, or grants of credit."""
    _, c = engine_interface("spray")
    bdp_bytes = rate_bps * base_rtt_ns // (8 * 10**9)
    most_an_ack = max(bdp_bytes // 4 // settings.payload, 1)
    return {
        "base_rtt_ns": base_rtt_ns,
        "ack_every": settings.ack_every or min(settings.packets_an_ack(), most_an_ack),
        "paths": settings.paths,
        "algorithm": getattr(c, f"SPRAY_{algorithm.name.upper()}"),
        # Whichever algorithm it sends by, a NIC grants credit to a sender that asks for it.
        "parameters": {**RCCC.parameters, **algorithm.parameters},
    }


def _wan_config(settings: NicSettings, role: Role) -> dict[str, Any]:
    _, c = engine_interface("wan")
    return {
        "partition": role.partition,
        "place": role.place,
        "kept_bytes": role.kept_bytes,
        "paths": settings.paths,
        "recovery": getattr(c, f"WAN_{settings.recovery.upper().replace('-', '_')}"),
        "group": settings.group,
        "parity": settings.parity,
        "resend_after_ns": settings.timeout or 0,
    }


def roce_library() -> Path:
    """Return the RoCE NIC's shared library, for C that calls `c/roce/roce.h` itself."""
    return _library("roce")


@cache
def _library(transport: str) -> Path:
    # TAILQ_LAST and TAILQ_PREV read a link through another struct's type.
    flags = ["-flto", "-fno-semantic-interposition", "-fno-strict-aliasing", "-lm", "-lz"]
    is_wan = transport == "wan"
    return build_library(
        transport,
        sorted((C_FOLDER / transport).glob("*.c")),
        include_dirs=[COMMON_C, NIC_C],
        flags=[*flags, "-lisal"] if is_wan else flags,
        system_headers=SYSTEM_HEADERS | _WAN_HEADERS if is_wan else SYSTEM_HEADERS,
    )


@cache
def engine_interface(transport: str) -> tuple[Any, Any]:
    """Return cffi's `(ffi, lib)` for the engine of `roce`, `spray` or `wan`."""
    own_header = C_FOLDER / transport / f"{transport}.h"
    return open_library(_library(transport), COMMON_C / "engine.h", NIC_C / "nic.h", own_header)


def _counters(counters: Any) -> NicCounters:
    return NicCounters(*_counter_values(counters))
