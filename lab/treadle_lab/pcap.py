"""The pcap format, for Ethernet with times in nanoseconds."""

import struct

MAX_FRAME_BYTES = 65535

_NANOSECOND_MAGIC, _ETHERNET = 0xA1B23C4D, 1
FILE_HEADER = struct.pack("<IHHiIII", _NANOSECOND_MAGIC, 2, 4, 0, 0, MAX_FRAME_BYTES, _ETHERNET)


def record(time_ns: int, frame: bytes) -> bytes:
    """Return a whole frame as the file holds it."""
    return struct.pack("<IIII", *divmod(time_ns, 10**9), len(frame), len(frame)) + frame
