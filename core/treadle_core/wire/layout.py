"""A header's fields and their widths, for packing and unpacking outside the packet path."""

from treadle_core.errors import TreadleError


class TruncatedError(TreadleError):
    """The bytes end before the header does."""


class Layout:
    """The P4 header type `name`, with each field's width in bits, in wire order."""

    def __init__(self, name: str, /, **widths: int) -> None:
        self.name = name
        self.widths = widths
        self.size = sum(widths.values()) // 8

    def pack(self, **values: int) -> bytes:
        """Return the header's bytes. A field that is left out is zero."""
        packed = 0
        for field, width in self.widths.items():
            value = values.pop(field, 0)
            if value >> width:
                raise ValueError(f"{self.name}.{field}: {value} does not fit in {width} bits")
            packed = packed << width | value
        if values:
            raise ValueError(f"{self.name} has no field {', '.join(values)}")
        return packed.to_bytes(self.size, "big")

    def unpack(self, data: bytes, offset: int = 0) -> dict[str, int]:
        """Return the fields of the header that starts at `offset`."""
        if len(data) < offset + self.size:
            raise TruncatedError(f"{len(data)} bytes end before the {self.name} at byte {offset}")
        packed = int.from_bytes(data[offset : offset + self.size], "big")
        values, left = {}, self.size * 8
        for field, width in self.widths.items():
            left -= width
            values[field] = packed >> left & ((1 << width) - 1)
        return values
