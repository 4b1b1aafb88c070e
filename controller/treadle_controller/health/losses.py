"""Decides which links are up, but silently lose packets. See `p4src/v1model/losses.p4`.

A switch reports a link's counts only after it has lost something. A restart, an outage and an
overrun at the receiver each make one such report, or two. A lossy link makes them again and again.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from treadle_controller.fabric import End, Fabric
from treadle_controller.fabric.telemetry import LossSettings
from treadle_core.wire.link_reports import LossReport

_LEAST_REPORTS = 4
_WINDOW_FACTOR = 60  # those reports must come within this many times `settings.persistence`
_RELAPSE_NS = 600 * 10**9
_LONGEST_QUIET_NS = 3600 * 10**9
# A link that is routed around carries only probes. It has healed once it has carried enough of
# them to have lost this many at its old rate, which a lossy link does once in a thousand times.
_EXPECTED_LOSSES = 7
_WAN_THRESHOLD = 0.05
"""A WAN link is lossy only beyond this and twice its `loss`. Its transport is made for less."""
_LEAST_WAN_LOSSES = 24  # fewer, among the probes of an idle link, could be the usual loss by chance


class _Sample(NamedTuple):
    """Totals since the first report. Unlike the switch's counters, they do not wrap."""

    time_ns: int
    sent: int
    lost: int


@dataclass
class _Record:
    latest: LossReport
    latest_ns: int
    samples: deque[_Sample] = field(default_factory=lambda: deque(maxlen=32))
    first: _Sample | None = None
    """While the link is lossy, the sample at which its losses began."""
    relapses: int = 0
    healed_ns: int | None = None


class LossMonitor:
    """Maintains `lossy`: for the receiving end of each lossy link, the share that is lost."""

    def __init__(self, settings: LossSettings, probe_period_ns: int) -> None:
        self.settings = settings
        self.lossy: dict[End, float] = {}
        self._probe_period_ns = probe_period_ns
        self._wan_thresholds: dict[End, float] = {}
        self._records: dict[End, _Record] = {}
        self._heals_at_ns: dict[End, int] = {}

    @property
    def deadline_ns(self) -> int | None:
        """When `on_timer` is next due."""
        return min(self._heals_at_ns.values(), default=None)

    def adopt(self, fabric: Fabric) -> None:
        """Take a fabric's settings, and the losses that are usual on its WAN links."""
        self.settings = fabric.spec.telemetry.loss
        self._wan_thresholds = {
            end: max(self.settings.threshold, _WAN_THRESHOLD, 2 * fabric.losses.get(link, 0))
            for link in fabric.wan_links
            for end in (link.a, link.b)
        }

    def on_report(self, end: End, report: LossReport, now_ns: int, dead_ns: int = -1) -> None:
        """Take a port's counts. Losses are ignored in a span that includes the outage `dead_ns`."""
        record = self._records.setdefault(end, _Record(report, now_ns))
        before, was_dead = record.latest, dead_ns >= record.latest_ns
        record.latest, record.latest_ns = report, now_ns
        if was_dead and record.samples:
            return
        sent = (report.sent - before.sent) % 2**32
        lost = sent - (report.received - before.received) % 2**32
        # The receiver's own discards are not timed exactly, so they cannot be subtracted.
        if not 0 < lost < sent < 2**31 or report.discarded != before.discarded:
            record.samples.clear()
        if not record.samples:
            record.samples.append(_Sample(now_ns, 0, 0))
            record.first = record.first and record.samples[0]
            return
        last = record.samples[-1]
        record.samples.append(sample := _Sample(now_ns, last.sent + sent, last.lost + lost))
        threshold = self._wan_thresholds.get(end, self.settings.threshold)
        least = _LEAST_WAN_LOSSES if end in self._wan_thresholds else 0
        if not record.first and (first := self._start_of_losses(record, threshold, least)):
            recent = record.healed_ns is not None and now_ns - record.healed_ns < _RELAPSE_NS
            record.first, record.relapses = first, record.relapses + 1 if recent else 0
        if record.first:
            share = (sample.lost - record.first.lost) / (sample.sent - record.first.sent)
            self.lossy[end] = share
            if share >= threshold or end not in self._heals_at_ns:
                self._heals_at_ns[end] = now_ns + self._quiet_ns(record, share)

    def on_timer(self, now_ns: int) -> None:
        """Clear the links that have lost nothing for long enough."""
        for end in [end for end, at_ns in self._heals_at_ns.items() if at_ns <= now_ns]:
            del self._heals_at_ns[end], self.lossy[end]
            record = self._records[end]
            record.first, record.healed_ns = None, now_ns
            record.samples.clear()

    def keep_only(self, ends: set[End]) -> None:
        """Forget every other port."""
        for end in self._records.keys() - ends:
            del self._records[end]
            self.lossy.pop(end, None)
            self._heals_at_ns.pop(end, None)

    def _start_of_losses(self, record: _Record, threshold: float, least: int) -> _Sample | None:
        """Return where the latest run of losses began, if it is long and heavy enough to count."""
        samples, persistence_ns = list(record.samples), self.settings.persistence
        for start in reversed(range(len(samples) - _LEAST_REPORTS)):
            first = samples[start + 1]  # the report before it may be from long before the fault
            if (
                persistence_ns
                <= samples[-1].time_ns - first.time_ns
                <= _WINDOW_FACTOR * persistence_ns
            ):
                steps = [(b.lost - a.lost, b.sent - a.sent) for a, b in pairwise(samples[start:])]
                steps.remove(max(steps))  # one burst must not make a few stray losses look bad
                lost, sent = map(sum, zip(*steps, strict=True))
                if lost >= least:
                    return first if lost >= threshold * sent else None
        return None

    def _quiet_ns(self, record: _Record, share: float) -> int:
        probes_ns = _EXPECTED_LOSSES / max(share, self.settings.threshold) * self._probe_period_ns
        backed_off_ns = max(self.settings.hold, int(probes_ns)) << min(record.relapses, 12)
        return max(self.settings.hold, min(backed_off_ns, _LONGEST_QUIET_NS))
