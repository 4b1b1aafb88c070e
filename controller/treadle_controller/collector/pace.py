"""When the collector may read a switch, so that a reroute's writes do not queue behind it."""

_GAP_S = 0.008
_GIVE_WAY_S = 0.1


class Pace:
    """Spreads a period's reads over its first half, and holds them for a moment at a reroute."""

    def __init__(self) -> None:
        self._reroute_s = float("-inf")

    def on_reroute(self, now_s: float) -> None:
        """Note that the controller has begun to write."""
        self._reroute_s = now_s

    def due_s(self, started_s: float, period_s: float, index: int, reads: int) -> float:
        """Return when one of a period's `reads` may start. No run of reroutes can starve it."""
        own_s = started_s + index * min(_GAP_S, period_s / 2 / reads)
        return max(own_s, min(self._reroute_s + _GIVE_WAY_S, started_s + period_s * 2 / 3))
