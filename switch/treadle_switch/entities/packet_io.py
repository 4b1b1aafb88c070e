"""Packets to and from the controller. On the CPU port, their metadata is a leading header."""

from treadle_core.p4runtime import encode_int, p4i, p4r
from treadle_switch.entities import checks
from treadle_switch.errors import ProgramError
from treadle_switch.program.reading import MAX_WIDTH
from treadle_switch.program.tables import Slot


class PacketFormat:
    def __init__(self, p4info: p4i.P4Info) -> None:
        self._in_bytes, self._in_slots = _read_header(p4info, "packet_in")
        self._out_bytes, self._out_slots = _read_header(p4info, "packet_out")

    def packet_in(self, frame: bytes) -> p4r.PacketIn | None:
        """Return the message for a frame sent to the CPU port, unless it is too short for one."""
        if len(frame) < self._in_bytes:
            return None
        header = int.from_bytes(frame[: self._in_bytes], "big")
        message = p4r.PacketIn(payload=frame[self._in_bytes :])
        for key, slot in self._in_slots.items():
            message.metadata.add(metadata_id=key, value=encode_int(slot.take(header)))
        return message

    def frame(self, message: p4r.PacketOut) -> bytes:
        """Return the frame that enters on the CPU port. Metadata that is left out is zero."""
        header, seen = 0, set()
        for item in message.metadata:
            name, position, bits = checks.by_id(self._out_slots, item.metadata_id, "metadata")
            if name in seen:
                raise checks.invalid(f"the metadata {name} is repeated")
            seen.add(name)
            header |= checks.unsigned(item.value, bits, name) << position
        return header.to_bytes(self._out_bytes, "big") + message.payload


def _read_header(p4info: p4i.P4Info, name: str) -> tuple[int, dict[int, Slot]]:
    headers = (h for h in p4info.controller_packet_metadata if h.preamble.name == name)
    fields = next(headers, p4i.ControllerPacketMetadata()).metadata
    if not all(0 < field.bitwidth <= MAX_WIDTH for field in fields):
        raise ProgramError(f"every field of {name} needs a width in the P4Info")
    size = (sum(field.bitwidth for field in fields) + 7) // 8
    slots, position = {}, 8 * size
    for field in fields:
        position -= field.bitwidth
        slots[field.id] = Slot(field.name, position, field.bitwidth)
    return size, slots
