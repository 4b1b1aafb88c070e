"""The router, its routes and its frames, and the C that sends them."""

import functools
import random
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from treadle_core.cbuild import build_library, open_library
from treadle_core.p4runtime import encode_int, p4r
from treadle_core.program import Program, load_program
from treadle_core.wire.base import ETHERNET, ETHERTYPE_IPV4, IPV4, PROTOCOL_UDP, UDP
from treadle_switch import INCLUDE_DIR, runtime_library

ROUTES = 10_000
IN_PORT, OUT_PORT = 1, 2

_HERE = Path(__file__).parent


@functools.cache
def native() -> tuple[Any, Any]:
    """Return cffi's `(ffi, lib)` for load.h."""
    flags = [str(runtime_library())]
    built = build_library("bench", [_HERE / "load.c"], include_dirs=[INCLUDE_DIR], flags=flags)
    return open_library(built, _HERE / "load.h")


class Frames:
    """A `bench_frames`, and the memory behind it."""

    def __init__(self, frames: Sequence[tuple[int, bytes]], counter_offset: int = 0) -> None:
        ffi, _ = native()
        self.count = len(frames)
        self._bytes = ffi.from_buffer("uint8_t[]", bytearray().join(data for _, data in frames))
        self._ports = ffi.new("uint16_t[]", [port for port, _ in frames])
        fields = self._bytes, self._ports, len(frames[0][1]), self.count, counter_offset
        self.pointer = ffi.new("bench_frames *", fields)


@functools.cache
def router() -> Program:
    return load_program(_HERE / "router.json")


@functools.cache
def prefixes() -> list[tuple[int, int]]:
    """Return random (address, length) pairs: over half are /24s, and the rest /16 to /32."""
    rng = random.Random(1)
    found: dict[tuple[int, int], bool] = {}
    while len(found) < ROUTES:
        length = 24 if rng.random() < 0.55 else rng.randint(16, 32)
        found[rng.getrandbits(length) << 32 - length, length] = True
    return list(found)


def route_updates() -> list[p4r.Update]:
    p4info, updates = router().p4info, []
    forward = next(each.preamble.id for each in p4info.actions if each.params)
    for number, (address, length) in enumerate(prefixes()):
        update = p4r.Update(type=p4r.Update.INSERT)
        entry = update.entity.table_entry
        entry.table_id = p4info.tables[0].preamble.id
        match = entry.match.add(field_id=1).lpm
        match.value, match.prefix_len = encode_int(address), length
        entry.action.action.action_id = forward
        entry.action.action.params.add(param_id=1, value=encode_int(0x020000010000 + number))
        entry.action.action.params.add(param_id=2, value=encode_int(OUT_PORT))
        updates.append(update)
    return updates


def routed_frames(size: int) -> Frames:
    """Return one frame for each route, in random order."""
    rng = random.Random(2)
    hosts = [address | rng.getrandbits(32 - length) for address, length in prefixes()]
    rng.shuffle(hosts)
    return Frames([(IN_PORT, udp_frame(size, 2 << 40, 2 << 40 | 1, 1, host, 9)) for host in hosts])


def udp_frame(
    size: int, source_mac: int, destination_mac: int, source: int, destination: int, port: int
) -> bytes:
    ethernet = ETHERNET.pack(
        destination=destination_mac, source=source_mac, ether_type=ETHERTYPE_IPV4
    )
    length = size - ETHERNET.size
    ip = {"version": 4, "header_words": 5, "total_length": length, "ttl": 64}
    ip |= {"protocol": PROTOCOL_UDP, "source": source, "destination": destination}
    checksum = -sum(struct.unpack("!10H", IPV4.pack(**ip))) % 0xFFFF
    udp = UDP.pack(source_port=port, destination_port=5000, length=length - IPV4.size)
    return (ethernet + IPV4.pack(**ip, checksum=checksum) + udp).ljust(size, b"\0")
