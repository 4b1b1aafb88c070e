"""The `congestion:` section of a fabric file. docs/congestion.md explains each setting."""

import logging
from collections.abc import Collection
from functools import cache
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from treadle_core.documents import Section
from treadle_core.units import DurationNs, RateBps, SizeBytes, format_duration

Mode = Literal["off", "ecn", "isolation", "uncoordinated", "ici"]

# P4 compares times of 32 bits, which are nanoseconds on most targets.
MAX_HOLD_NS = 500_000_000
_LEAST_TIME_NS = 100
_MOST_BARS = 16

_RETIRED_FROM_ISOLATION = "crowded_depth", "patient_depth", "notice_period"

_log = logging.getLogger(__name__)


def _within_the_clock(time_ns: int) -> int:
    if not _LEAST_TIME_NS <= time_ns <= MAX_HOLD_NS:
        least, most = format_duration(_LEAST_TIME_NS), format_duration(MAX_HOLD_NS)
        raise ValueError(f"expected {least} to {most}, but found {format_duration(time_ns)}")
    return time_ns


_Time = Annotated[DurationNs, AfterValidator(_within_the_clock)]
_Size = Annotated[SizeBytes, Field(le=2**31)]


def _without(given: object, section: str, retired: Collection[str]) -> object:
    """Migrate a stored section: leave out the keys of 0.1.0 that have nothing left to tune."""
    if not isinstance(given, dict):
        return given
    for key in given.keys() & retired:
        _say_retired(f"{section}.{key}")
    return {key: value for key, value in given.items() if key not in retired}


@cache
def _say_retired(key: str) -> None:
    _log.warning("%s has no effect any more: remove it. CHANGELOG.md has the details.", key)


class Red(Section):
    """A RED curve: the chance of an ECN mark is 0 at `low`, `chance` at `high`, and 1 beyond."""

    low: _Size
    high: _Size
    chance: Annotated[float, Field(ge=0, le=1)]
    per_rate: RateBps | None = None
    """If set, the depths are for a port of this rate, and others get theirs in proportion."""
    gap: _Time | None = None
    """The least time between two marks of one flow. On a slope, it holds only up to `high`."""
    shrinks_to: _Size | None = None
    """If set, the depths are for hosts of 100 Gb/s and a buffer of 32 MB. With less of either
    they shrink in proportion, until `low` is this."""

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.high < self.low:
            raise ValueError("`high` is below `low`: swap them")
        return self


class Bar(Section):
    """An isolation threshold: at this data queue `depth`, a flow of `recent` bytes is isolated."""

    depth: Annotated[_Size, Field(ge=1)]
    recent: Annotated[_Size, Field(ge=1)]


_BARS = ((20, 400), (40, 120), (150, 30), (300, 4))


class IsolationSettings(Section):
    """When flows are isolated, slowed and released. What is left out scales with the fabric."""

    bars: tuple[Bar, ...] = tuple(
        Bar(depth=1000 * depth, recent=1000 * recent) for depth, recent in _BARS
    )
    half_life: _Time | None = None
    """How often a flow's count of recent bytes is halved. It is rounded to a power of two."""
    hold: _Time | None = None
    """The least time for which a flow stays isolated."""
    upstream_depth: _Size = 2_000_000
    """The congesting queue's depth at which the upstream switch is asked to isolate too. It is high
    by default, since a flow that is isolated upstream may be trapped there."""
    marking_depth: _Size | None = None
    """The congesting queue's depth beyond which it marks."""
    flow_backlog: Annotated[_Size, Field(ge=1)] | None = None
    """The most that one flow may have in a congesting queue before its sender is slowed."""

    @field_validator("bars")
    @classmethod
    def _descends(cls, bars: tuple[Bar, ...]) -> tuple[Bar, ...]:
        if not 1 <= len(bars) <= _MOST_BARS:
            raise ValueError(f"list 1 to {_MOST_BARS} bars, not {len(bars)}")
        if any(a.depth >= b.depth or a.recent < b.recent for a, b in pairwise(bars)):
            raise ValueError("list the bars with `depth` rising and `recent` falling")
        return bars

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: object) -> object:
        return _without(given, "congestion.isolation", _RETIRED_FROM_ISOLATION)


class CongestionSettings(Section):
    """What the switches do about congestion."""

    mode: Mode = "ici"
    ecn: Red = Red(low=5_000, high=200_000, chance=0.01)
    """For the modes `ecn` and `uncoordinated`, and in `ici` for the detour queue."""
    isolation: IsolationSettings = IsolationSettings()
    flowlet_gap: _Time | None = None
    """The idle time after which a flow may change its path. Without it, plain ECMP."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: object) -> object:
        return _without(given, "congestion", ("roots",))
