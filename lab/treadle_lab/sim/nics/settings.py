"""A scenario's `nic` section: a transport's settings, and the hardware that it runs on."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from treadle_controller.fabric import Fabric, Link
from treadle_core.documents import FieldError, Section
from treadle_core.units import DurationNs, RateBps, SizeBytes, format_size
from treadle_host.roce import NicSettings
from treadle_lab.sim.settings import SwitchSettings, largest_frame_bytes

_QUEUES, _MAX_PREFETCH = 3, 1024
"""As in `c/hardware.h`."""
_PCIE_3_X16_BPS = 126 * 10**9
"""After its line code. Each later generation has twice the rate."""
_LEAST_DEFAULT_BUFFER_BYTES = 512_000
_HEADROOMS_IN_A_DEFAULT_BUFFER = 3
"""So that the link, resumed at half of the other two, restarts before the buffer is empty."""

_Delay = Annotated[DurationNs, Field(ge=1, le=100_000)]


class Cache(Section):
    """The NIC's memory for *contexts*. A context is the state of one end of a queue pair."""

    size: Annotated[SizeBytes, Field(le=2**32)] = 2_000_000
    context: Annotated[SizeBytes, Field(ge=16, le=65_536)] = 375
    prefetch: Annotated[int, Field(ge=0, le=_MAX_PREFETCH)] = 0
    """How many packets behind the first of each queue also have their contexts fetched."""
    fetches: Annotated[int, Field(ge=1, le=4096)] = 64
    """How many may be in flight at once."""

    @property
    def contexts(self) -> int:
        """How many it holds."""
        return self.size // self.context

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        # With fewer, a paused sender could hold them all, and stop the NIC from receiving.
        if self.contexts < (least := _QUEUES * (self.prefetch + 1)):
            raise ValueError(
                f"it holds {self.contexts:,} contexts, and with a prefetch of {self.prefetch} it "
                f"needs {least:,}: make `size` at least {least * self.context:,} bytes"
            )
        return self


class Pcie(Section):
    """The bus to host memory, which payloads and contexts share."""

    rate: Annotated[RateBps, Field(ge=10**6, le=10**15)] | None = None
    """In each direction."""
    round_trip: _Delay = 1000

    def rate_for(self, link: Link) -> int:
        """Return its rate: by default that of the oldest x16 slot that is faster than the link."""
        return self.rate or _PCIE_3_X16_BPS << (link.rate_bps // _PCIE_3_X16_BPS).bit_length()


class Threads(Section):
    """The NIC's processor. By default a thread is as fast as one of a BlueField-3's."""

    count: Annotated[int, Field(ge=1, le=65_536)]
    packet_time: _Delay = 1067
    """For which a packet of any size occupies a thread."""


class SimulatedNic(NicSettings):
    """A NIC in virtual time. Its hardware has only the limits that are given."""

    cache: Cache | None = None
    pcie: Pcie | None = None
    threads: Threads | None = None
    receive_buffer: Annotated[SizeBytes, Field(ge=1, le=2**32)] | None = None

    @property
    def has_limits(self) -> bool:
        """Whether its hardware is modelled at all."""
        return bool(self.cache or self.pcie or self.threads)

    @property
    def bus(self) -> Pcie | None:
        """Its bus, if that is modelled. A cache needs one."""
        return self.pcie or (Pcie() if self.cache else None)

    def buffer_bytes(self, fabric: Fabric, link: Link) -> int:
        """Return the size of each receive buffer of a NIC on `link`."""
        usual_bytes = _HEADROOMS_IN_A_DEFAULT_BUFFER * headroom_bytes(fabric, link)
        return self.receive_buffer or max(usual_bytes, _LEAST_DEFAULT_BUFFER_BYTES)

    def check(self, fabric: Fabric, *, pfc: bool) -> None:
        """Refuse hardware that would do nothing, or could not work in this fabric."""
        if self.transport == "wan" and self.has_limits:
            raise FieldError(("nic",), "`cache`, `pcie` and `threads` are not modelled for wan")
        if not self.receive_buffer:
            return
        place = "nic", "receive_buffer"
        if not self.has_limits:
            raise FieldError(place, "no packet waits in it without `cache`, `pcie` or `threads`")
        for name, endpoint in fabric.endpoints.items():
            least_bytes = largest_frame_bytes(fabric, endpoint.link)
            least_bytes += headroom_bytes(fabric, endpoint.link) if pfc else 0
            if self.receive_buffer < least_bytes:
                raise FieldError(
                    place,
                    f"{format_size(self.receive_buffer)} is too small: {name} needs "
                    f"{least_bytes:,} bytes for a frame{' and PFC headroom' if pfc else ''}",
                )


def headroom_bytes(fabric: Fabric, link: Link) -> int:
    """Return what can still reach a NIC after it has decided to pause its switch."""
    return SwitchSettings().headroom_bytes(fabric, link)
