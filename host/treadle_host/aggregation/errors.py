"""The errors of an all-reduce and of the collectives that start with one, and their messages."""

import struct
from collections.abc import Callable, Mapping, Sequence

from treadle_core.errors import TreadleError
from treadle_host.aggregation.calls import Call, LabelRange
from treadle_host.aggregation.library import library

_MOST_NAMED = 32


class FallbackWarning(RuntimeWarning):
    """A job sums on its hosts instead of in the switches, at about half the speed."""


class MismatchError(TreadleError):
    """The ranks asked for different things. Every rank gets this error, and the job can go on."""

    def as_seen_by(self, call: Call) -> "MismatchError":
        """Return this error, with what one rank asked for."""
        return type(self)(f"{self}; this rank called {call}")


class OutOfStepError(MismatchError):
    """The ranks' calls are in orders that can never pair up. The job must start again."""


class StillRunningError(TreadleError):
    """The engine is busy with an all-reduce of `Aggregator.start`."""


class CollectiveTimeoutError(TreadleError, TimeoutError):
    """A call made no progress for its whole timeout. It waits for the ranks in `missing`."""

    missing: tuple[int, ...] = ()


class AllReduceTimeoutError(CollectiveTimeoutError):
    """The same, for a sum or for the agreement with which every collective starts."""


def mismatch_error(least: Sequence[int], most: Sequence[int]) -> MismatchError:
    """Describe how the ranks' requests differ, given each field's minimum and maximum."""
    _, c = library()
    if least[c.FIELD_SEQUENCE] != most[c.FIELD_SEQUENCE]:
        return MismatchError("a rank was replaced by a new process while an all-reduce was running")

    def compression(fields: Sequence[int]) -> dict[str, object]:
        (prune,) = struct.unpack("f", struct.pack("I", fields[c.FIELD_PRUNE]))
        return {
            "shared_scale settings": bool(fields[c.FIELD_FORMAT] & c.FORMAT_SHARED_SCALE),
            "pack16 settings": bool(fields[c.FIELD_FORMAT] & c.FORMAT_PACK),
            "prune settings": f"{prune:g}",
        }

    labels = LabelRange(tuple(least[c.FIELD_LABELS :]), tuple(most[c.FIELD_LABELS :]))
    return label_mismatch_error(labels, _differences(compression(least), compression(most)))


def label_mismatch_error(labels: LabelRange, more: Sequence[str] = ()) -> MismatchError:
    """Describe how the ranks' calls differ. `more` are differences that the labels lack."""
    low, high = map(Call.from_labels, labels)
    if low.collective != high.collective:
        called = f"{low.collective} and {high.collective}"
        return MismatchError(f"the ranks called different collectives ({called})")

    def arguments(call: Call) -> dict[str, object]:
        size = f"{call.size:,} elements"
        return {"sizes": size, "types": call.type_name, "ops": call.op, "roots": call.root}

    differences = " and ".join([*_differences(arguments(low), arguments(high)), *more])
    differences = differences or "types, sizes of parts or options"
    return MismatchError(f"the ranks passed {low.collective} different {differences}")


def _differences(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    return [f"{name} ({one[name]} and {other[name]})" for name in one if one[name] != other[name]]


def timeout_error(
    job: str, call: str, timeout_s: float, missing: Sequence[int], describe: Callable[[int], str]
) -> AllReduceTimeoutError:
    """Return the error for a timeout, which names the `missing` ranks."""
    cause = "every rank is there, but no result comes; the switches' drop counters may say why"
    if missing:
        names = ", ".join(describe(rank) for rank in missing[:_MOST_NAMED])
        more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
        cause = f"missing {names}{more}"
    error = AllReduceTimeoutError(f"{call} in job {job} stood still for {timeout_s:g} s: {cause}")
    error.missing = tuple(missing)
    return error
