"""Keeps an exit routed for a moment after its last route has gone. No I/O.

A packet gets its exit's locator at the first leaf, and may still be in a queue when every switch
has confirmed the change.
"""

from typing import Any

from treadle_controller.mechanisms.vrfs.lingering import LINGER_S
from treadle_controller.state import Document

_Exit = tuple[tuple[str, ...], tuple[str, ...], int]


class RetiredExits:
    """Makes the document's key `retired`."""

    def __init__(self, stored: Document) -> None:
        self._in_use = _exits_in(stored)
        self._until_s: dict[_Exit, float] = {
            (tuple(via), tuple(spares), version): 0
            for via, spares, version in stored.get("retired", ())
        }

    @property
    def deadline_s(self) -> float | None:
        """When the document should next be delivered, if only for their sake."""
        return min(self._until_s.values(), default=None)

    def follow(self, document: Document, now_s: float) -> list[Any]:
        """Return the exits to keep beside those of the next document."""
        before, self._in_use = self._in_use, _exits_in(document)
        until_s = self._until_s | dict.fromkeys(before, now_s + LINGER_S)
        self._until_s = {k: s for k, s in until_s.items() if s > now_s and k not in self._in_use}
        return [
            [list(via), list(spares), version] for via, spares, version in sorted(self._until_s)
        ]


def _exits_in(document: Document) -> set[_Exit]:
    """A single router's packets have its own locator, which is always routed."""
    return {
        (tuple(via), tuple(spares), 6 if ":" in path["prefixes"][0] else 4)
        for path in document.get("routes", ())
        for via, spares in [(path["via"], path.get("spares", ()))]
        if len(via) + len(spares) > 1
    }
