"""Which of its links a bonded host should use. See `p4src/common/bonds.p4`.

Time is counted in rounds of probes, and not by a clock. So a process that gets no CPU for a while
does not take that for a silent link.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from treadle_core.wire.bonds import SilenceReport

ROUND_S = 0.005
SILENT_ROUNDS = 5
"""A link is silent when this many probes in a row have had no answer."""
RETURN_ROUNDS = 20
"""How long a link must be as good as those in use before it joins them."""
REPORT_ROUNDS = 100
"""The controller is told of a link that has been silent for this long, and as often again."""
REPORT_LIFETIME_S = 3


class _Quality(IntEnum):
    NO_CARRIER = 0
    SILENT = 1
    NO_UPLINK = 2
    GOOD = 3


@dataclass
class _Link:
    has_carrier: bool = True
    has_uplink: bool = True
    unanswered: int = 0
    rounds_among_best: int = 0
    rounds_shunned: int = 0

    @property
    def quality(self) -> _Quality:
        if not self.has_carrier:
            return _Quality.NO_CARRIER
        if self.unanswered > SILENT_ROUNDS:  # the latest probe has had no time yet
            return _Quality.SILENT
        return _Quality.GOOD if self.has_uplink else _Quality.NO_UPLINK


class BondLinks:
    """Keeps `in_use` to the best links. If all are silent, those are the ones with a carrier."""

    def __init__(self, count: int) -> None:
        self._links = [_Link() for _ in range(count)]
        self.in_use = frozenset(range(count))

    @property
    def with_carrier(self) -> frozenset[int]:
        """The links that had a carrier in the last round."""
        return frozenset(index for index, link in enumerate(self._links) if link.has_carrier)

    def is_shunned(self, index: int) -> bool:
        """Tell whether a link has been left because it is silent. Its leaf should leave it too."""
        return index not in self.in_use and self._links[index].quality <= _Quality.SILENT

    def on_round(self, carriers: Sequence[bool]) -> list[SilenceReport]:
        """Note that each link has been probed. Return what to tell the controller."""
        for link, has_carrier in zip(self._links, carriers, strict=True):
            link.has_carrier = has_carrier
            link.unanswered = link.unanswered + 1 if has_carrier else SILENT_ROUNDS + 1
        best = self._choose()
        for index, link in enumerate(self._links):
            link.rounds_among_best = link.rounds_among_best + 1 if index in best else 0
        return list(self._reports())

    def on_answer(self, index: int, *, has_uplink: bool) -> None:
        """Take a leaf's answer."""
        link = self._links[index]
        before = link.quality
        link.unanswered, link.has_uplink = 0, has_uplink
        if link.quality != before:
            self._choose()

    def _choose(self) -> frozenset[int]:
        """Update `in_use`, and return the best links."""
        qualities = [link.quality for link in self._links]
        top = max(*qualities, _Quality.SILENT)
        best = frozenset(index for index, quality in enumerate(qualities) if quality == top)
        proven = {n for n in best if self._links[n].rounds_among_best >= RETURN_ROUNDS}
        self.in_use = best & self.in_use | proven or best
        return best

    def _reports(self) -> Iterator[SilenceReport]:
        """The switches report a lost carrier themselves."""
        for index, link in enumerate(self._links):
            if link.has_carrier and self.is_shunned(index):
                link.rounds_shunned += 1
                if not link.rounds_shunned % REPORT_ROUNDS:
                    yield SilenceReport(index, REPORT_LIFETIME_S)
            else:
                if link.rounds_shunned >= REPORT_ROUNDS:
                    yield SilenceReport(index, 0)
                link.rounds_shunned = 0
