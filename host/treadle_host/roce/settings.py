"""A NIC's settings, for any transport."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from treadle_core.documents import Section, suggestion
from treadle_core.errors import TreadleError
from treadle_core.units import DurationNs, SizeBytes
from treadle_core.wire.base import ETHERNET
from treadle_host.roce import spray, wan
from treadle_host.roce.algorithms import ALGORITHMS, Algorithm

MAX_PAYLOAD_BYTES = 8192
_LEAST_TIMEOUT_NS = 16_000_000
_ROUND_TRIPS_IN_A_TIMEOUT = 3
"""One for the path, and two for its queues, which are commonly sized at a round trip each."""

_Duration = Annotated[DurationNs, Field(le=10**15)]
_Parameter = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_ONLY_FOR = {
    "recovery": ("roce", "wan"),
    "cnp_gap": ("roce",),
    "paths": ("spray", "wan"),
    "ack_every": ("roce", "spray"),
    "group": ("wan",),
    "parity": ("wan",),
}
_DEFAULTS: Mapping[str, Mapping[str, object]] = {
    "spray": {"algorithm": spray.NSCC.name},
    "wan": {"algorithm": wan.ALGORITHM.name, "recovery": "adaptive", "paths": wan.MAX_PATHS},
}
Recovery = Literal["go-back-n", "selective-repeat", "adaptive", "erasure", "none"]


class Framing(NamedTuple):
    """The sizes of a transport's frames, with no frame check sequence."""

    header_bytes: int
    """All of a data frame but its payload."""
    ack_bytes: int
    payload_multiple: int
    """A payload is padded to a multiple of this."""


ROCE_FRAMING = Framing(header_bytes=58, ack_bytes=62, payload_multiple=4)
SPRAY_FRAMING = Framing(header_bytes=60, ack_bytes=62, payload_multiple=1)
WAN_FRAMING = Framing(header_bytes=82, ack_bytes=98, payload_multiple=1)
_FRAMINGS = {"roce": ROCE_FRAMING, "spray": SPRAY_FRAMING, "wan": WAN_FRAMING}


class NicSettings(Section):
    """A NIC, as a scenario describes it."""

    transport: Literal["roce", "spray", "wan"] = "roce"
    algorithm: str = "dcqcn"
    """For `spray` the default is `nscc`, and `wan` has only its own."""
    parameters: Mapping[str, _Parameter] = Field(default_factory=dict)
    """Overrides of the algorithm's default parameters."""
    recovery: Recovery = "go-back-n"
    """`roce` has the first two. For `wan` the default is `adaptive`."""
    group: Annotated[int, Field(ge=1, le=wan.MAX_GROUP)] = 32
    parity: Annotated[int, Field(ge=1, le=wan.MAX_PARITY)] = 8
    """With `recovery: erasure`, the parity packets for each `group` of data packets."""
    payload: Annotated[SizeBytes, Field(ge=64, le=MAX_PAYLOAD_BYTES, multiple_of=4)] = 1024
    window: Annotated[SizeBytes, Field(le=2**40)] | None = None
    """A cap on each queue pair's bytes in flight, whatever the algorithm. 0 is no cap. For `roce`,
    by default, it is what the pair's present rate sends in the fabric's longest round trip, and an
    eighth. For `wan` it is for all the pairs to one peer."""
    timeout: Annotated[_Duration, Field(ge=1000)] | None = None
    """The retransmission timeout. By default it follows the path's round-trip time. For `wan` it
    only holds back resends, so as to imitate a NIC that learns of no loss sooner."""
    retries: Annotated[int, Field(ge=0, lt=2**32)] = 7
    ack_every: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Packets for each ACK. This and `cnp_gap` default to the algorithm's choice."""
    cnp_gap: _Duration | None = None
    paths: Annotated[int, Field(ge=1, le=spray.MAX_PATHS)] = spray.MAX_PATHS
    """How many entropy values each queue pair sprays its packets over. For `wan`, up to 16."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_transport(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(transport := given.get("transport"), str):
            return {**_DEFAULTS.get(transport, {}), **given}
        return given

    @field_validator(*_ONLY_FOR)
    @classmethod
    def _applies(cls, value: Any, info: ValidationInfo) -> Any:
        owners = _ONLY_FOR[str(info.field_name)]
        if (transport := info.data.get("transport", owners[0])) not in owners:
            choices = " or ".join(f"`transport: {owner}`" for owner in owners)
            raise ValueError(f"this is for {choices}, and not {transport}: remove it")
        if transport == "roce" and value in ("adaptive", "erasure", "none"):
            raise ValueError(
                "this is for `transport: wan`: roce has go-back-n and selective-repeat"
            )
        if transport == "wan" and info.field_name == "paths" and value > wan.MAX_PATHS:
            raise ValueError(f"`transport: wan` has at most {wan.MAX_PATHS} paths")
        if info.field_name in ("group", "parity") and info.data.get("recovery") != "erasure":
            raise ValueError("this is for `recovery: erasure`: set that, or remove this")
        return value

    @property
    def framing(self) -> Framing:
        """The sizes of its frames."""
        return _FRAMINGS[self.transport]

    def for_mtu(self, mtu: int) -> Self:
        """Return these settings for a fabric. But for RoCE's, packets fill its MTU by default."""
        if self.transport == "roce" or "payload" in self.model_fields_set:
            return self
        room_bytes = (mtu + ETHERNET.size - self.framing.header_bytes) // 4 * 4
        return self.model_copy(update={"payload": min(room_bytes, spray.USUAL_PAYLOAD_BYTES)})

    def packets_an_ack(self, algorithms: Mapping[str, Algorithm] = ALGORITHMS) -> int:
        """Return how many packets one ACK may cover."""
        if self.transport == "wan":
            return wan.PACKETS_AN_ACK
        if self.transport == "spray":
            return self.ack_every or max(spray.BYTES_AN_ACK // self.payload, 1)
        return self.ack_every or self.chosen(algorithms).ack_every

    def timeout_for(self, round_trip_ns: int) -> int:
        """Return the timeout of a queue pair whose ACKs take this long on an idle fabric."""
        return self.timeout or max(_LEAST_TIMEOUT_NS, _ROUND_TRIPS_IN_A_TIMEOUT * round_trip_ns)

    def choices(self, algorithms: Mapping[str, Algorithm] = ALGORITHMS) -> Mapping[str, Algorithm]:
        """Return the algorithms of its transport. `algorithms` are RoCE's, with any plug-in's."""
        return _choices(algorithms)[self.transport]

    def chosen(self, algorithms: Mapping[str, Algorithm] = ALGORITHMS) -> Algorithm:
        """Return the algorithm that these settings name, with their parameters."""
        name, choices = self.algorithm, self.choices(algorithms)
        if name in choices:
            algorithm = choices[name].tuned(self.parameters)
            if self.transport == "spray":
                spray.check_parameters(algorithm)
            return algorithm
        if owner := next((each for each, has in _choices(algorithms).items() if name in has), None):
            raise TreadleError(
                f"{name} is for `transport: {owner}`, and {self.transport} has {', '.join(choices)}"
            )
        raise TreadleError(f"no congestion control is named {name!r}{suggestion(name, choices)}")


def _choices(of_roce: Mapping[str, Algorithm]) -> dict[str, Mapping[str, Algorithm]]:
    return {"roce": of_roce, "spray": spray.ALGORITHMS, "wan": {wan.ALGORITHM.name: wan.ALGORITHM}}
