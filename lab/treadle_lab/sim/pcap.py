"""Writes what crosses a link as a pcap file, with whole RoCE payloads and their ICRCs."""

import struct
from functools import cache
from typing import Any, BinaryIO

from treadle_core.cbuild import open_library
from treadle_host.driver import C_FOLDER
from treadle_host.roce import roce_library
from treadle_lab.sim.wires import Frame

_NANOSECOND_MAGIC, _ETHERNET, _SNAPSHOT_BYTES = 0xA1B23C4D, 1, 65535


class PcapWriter:
    """A tap. Give it to both directions of a link, or to any other set of wires."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.write(
            struct.pack("<IHHiIII", _NANOSECOND_MAGIC, 2, 4, 0, 0, _SNAPSHOT_BYTES, _ETHERNET)
        )

    def __call__(self, frame: Frame) -> None:
        header = struct.pack("<IIII", *divmod(frame.time_ns, 10**9), frame.length, frame.length)
        self._file.write(header + whole_frame(frame))


def whole_frame(frame: Frame) -> bytes:
    """Return a frame with the bytes that virtual time left out."""
    if len(frame.data) == frame.length:
        return frame.data
    ffi, roce = _roce()
    data = bytearray(frame.data.ljust(frame.length, b"\0"))
    roce.roce_fill_frame(ffi.from_buffer("uint8_t[]", data), len(frame.data), frame.length)
    return bytes(data)


@cache
def _roce() -> tuple[Any, Any]:
    return open_library(roce_library(), C_FOLDER / "engine.h", C_FOLDER / "roce.h")
