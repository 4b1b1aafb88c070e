"""Writes what crosses a link as a pcap file, with whole RoCE payloads and their ICRCs."""

import heapq
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from treadle_host.roce.nic import engine_interface
from treadle_lab.pcap import FILE_HEADER, record
from treadle_lab.sim.clock import Clock
from treadle_lab.sim.library import library
from treadle_lab.sim.wires import Frame, Wire


@contextmanager
def pcap_of(wires: Iterable[Wire], clock: Clock, file: IO[bytes]) -> Iterator[None]:
    """Write the frames that `wires` carry within the block, in order of time."""
    lag_ns = library()[1].SIM_MAX_WINDOW_NS
    held: list[Frame] = []

    def write_through(time_ns: float) -> None:
        while held and held[0].time_ns <= time_ns:
            frame = heapq.heappop(held)
            file.write(record(frame.time_ns, whole_frame(frame)))

    def tap(frame: Frame) -> None:
        heapq.heappush(held, frame)
        write_through(clock.now_ns - lag_ns)

    file.write(FILE_HEADER)
    wires = list(wires)
    for wire in wires:
        wire.tap(tap)
    try:
        yield
    finally:
        for wire in wires:
            wire.taps.remove(tap)
        write_through(math.inf)


def whole_frame(frame: Frame) -> bytes:
    """Return a frame with the bytes that virtual time left out."""
    if len(frame.data) == frame.length:
        return frame.data
    ffi, roce = engine_interface("roce")
    data = bytearray(frame.data.ljust(frame.length, b"\0"))
    roce.roce_fill_frame(ffi.from_buffer("uint8_t[]", data), len(frame.data), frame.length)
    return bytes(data)
