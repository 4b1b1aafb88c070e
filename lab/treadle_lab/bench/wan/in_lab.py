"""The transport beside Linux's TCP, over one link of a lab."""

import tempfile
from itertools import count, product
from pathlib import Path
from typing import Any

from treadle_controller.fabric import build_fabric
from treadle_lab.bench import Result, at_least
from treadle_lab.bench.wan import on_hosts
from treadle_lab.bench.wan.two_sites import Wan
from treadle_lab.live.lab import Lab
from treadle_lab.live.launch import start_lab

_RATE_BPS, _SIZE_BYTES = 200 * 10**6, 50 * 10**6
_LINKS = (25, 0), (25, 0.01), (100, 0.01), (300, 0.01)
_STREAMS = 1, 16
_PATIENCE = 3  # times Treadle's time, after which a TCP has lost
_PORTS = count(5201)


def run() -> Result:
    """Give TCP each algorithm of this kernel, with one stream and with many."""
    rows = []
    for round_trip_ms, loss in _LINKS:
        fabric = build_fabric(Wan(round_trip_ms * 10**6, loss, rate_bps=_RATE_BPS).spec())
        with (
            tempfile.TemporaryDirectory(prefix="treadle-") as scratch,
            start_lab(fabric, folder=Path(scratch)) as lab,
        ):
            rows.append({"round trip, ms": round_trip_ms, "loss": loss, **_compare(lab)})
    least = min(row["times as fast"] for row in rows if row["loss"])
    target = at_least("speed against the best TCP at 1% loss, the least", least, 1, "times")
    note = f"TCP is stopped after {_PATIENCE} times Treadle's time, which then stands for its own."
    return Result([target], {"50 MB over 200 Mb/s, with every byte checked": rows}, [note])


def _compare(lab: Lab) -> dict[str, Any]:
    def seconds(function: Any, **arguments: Any) -> float | None:
        ends = {
            host: {"rank": rank, "size_bytes": _SIZE_BYTES, **arguments}
            for rank, host in enumerate(("a0", "b0"))
        }
        times_s = lab.call(function, ends)
        return times_s["b0"] - times_s["a0"] if all(times_s.values()) else None

    ours_s = seconds(on_hosts.by_treadle)
    assert ours_s
    algorithms = Path("/proc/sys/net/ipv4/tcp_available_congestion_control").read_text().split()
    common = {"address": str(lab.fabric.endpoint("b0").ip), "most_s": _PATIENCE * ours_s}
    tcp_s = {
        f"{name} x{streams}": seconds(
            on_hosts.by_tcp, port=next(_PORTS), congestion=name, streams=streams, **common
        )
        for name, streams in product(algorithms, _STREAMS)
    }
    best_s, best = min((each or _PATIENCE * ours_s, name) for name, each in tcp_s.items())
    return {
        "Treadle, Mb/s": 8e-6 * _SIZE_BYTES / ours_s,
        "best TCP, Mb/s": 8e-6 * _SIZE_BYTES / best_s,
        "which": best if tcp_s[best] else "none finished",
        "times as fast": best_s / ours_s,
    }
