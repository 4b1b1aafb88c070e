"""P4Runtime and gNMI stubs, and the byte-string rules that both ends share.

This is the only module that imports finsy. Its stubs cannot share a process with another copy of
`p4.v1` or `google.rpc`, so `treadle_host`, which runs inside users' programs, never imports it.
"""

from finsy.proto import gnmi, gnmi_grpc, p4d, p4i, p4r, p4r_grpc, p4t, rpc_code, rpc_status
from google.protobuf import text_format

__all__ = [
    "decode_int",
    "encode_int",
    "gnmi",
    "gnmi_grpc",
    "p4d",
    "p4i",
    "p4r",
    "p4r_grpc",
    "p4t",
    "parse_p4info",
    "rpc_code",
    "rpc_status",
]


def encode_int(value: int) -> bytes:
    """Return the canonical byte string of `value`: the shortest, and never empty."""
    return value.to_bytes((value.bit_length() + 7) // 8 or 1, "big")


def decode_int(data: bytes) -> int:
    """Return the value of a byte string, padded or not."""
    return int.from_bytes(data, "big")


def parse_p4info(text: str) -> p4i.P4Info:
    """Read P4Info in protobuf text format, ignoring fields from newer compilers."""
    return text_format.Parse(text, p4i.P4Info(), allow_unknown_field=True)
