"""Which path each of a rank's calls took."""

from collections import Counter
from typing import Literal, NamedTuple

Path = Literal["aggregation", "aggregation on hosts", "multicast", "unicast", "local"]


class Usage(NamedTuple):
    """The calls of one collective that took one path, and ended well."""

    collective: str
    path: str
    """A `Path`, followed by ` and WAN` if the call crossed between sites."""
    calls: int
    size_bytes: int
    """Of the arrays or objects that this rank passed to them, or that `recv` returned."""


class Report:
    """Counts calls. One thread adds to it, and any may read it."""

    def __init__(self) -> None:
        self._calls: Counter[tuple[str, str]] = Counter()
        self._bytes: Counter[tuple[str, str]] = Counter()

    def add(self, collective: str, path: Path, size_bytes: int, *, is_far: bool = False) -> None:
        """Count one call."""
        key = collective, f"{path} and WAN" if is_far else path
        self._bytes[key] += size_bytes
        self._calls[key] += 1

    def read(self) -> list[Usage]:
        """Return a row for each collective and path so far."""
        counts = sorted(self._calls.copy().items())
        return [Usage(*key, calls, self._bytes[key]) for key, calls in counts]
