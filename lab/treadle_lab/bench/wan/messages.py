"""How long a message takes between sites, with each way to recover from loss."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle_core.units import format_size
from treadle_lab.bench import Result, at_most
from treadle_lab.bench.wan.two_sites import TwoSites, Wan

_MS = 10**6
_SIZES = 128_000, 10**6, 16 * 10**6, 128 * 10**6, 10**9
_LOSSES = (1e-6, 1), (1e-4, 1), (1e-2, 1), (1e-4, 8), (1e-2, 8)
"""Each is a share of all packets, and the mean length of a burst."""
_FIXED: Mapping[str, Mapping[str, Any]] = {
    "selective repeat": {"recovery": "selective-repeat"},
    "32+2": {"recovery": "erasure", "parity": 2},
    "32+8": {"recovery": "erasure", "parity": 8},
    "32+32": {"recovery": "erasure", "parity": 32},
}
_MOST_MESSAGES, _MOST_BYTES = 10_000, 16 * 10**9
_SPACING = 8  # times a message's own time on the link, so that none waits for another
_BY_TIMEOUT = {"recovery": "selective-repeat", "timeout": "75 ms"}
_EXAMPLE: Sequence[tuple[str, float, int, Mapping[str, Any], float | None]] = (
    ("no loss", 0, 1, _BY_TIMEOUT, 27.7),
    ("resends after 3 round trips", 1e-5, 400, _BY_TIMEOUT, 48),
    ("erasure coding, 32+8", 1e-5, 40, {"recovery": "erasure"}, 28.4),
    ("adaptive", 1e-5, 40, {}, None),
)
"""Each is a name, the loss, how many messages, the NIC, and the model's mean time in ms."""


def times_ms(wan: Wan, size_bytes: int, count: int, nic: Mapping[str, Any]) -> NDArray[np.float64]:
    """Return each message's time until its last ACK. At first the NIC knows nothing of the loss."""
    sites = TwoSites(wan, **nic)
    gap_ns = _SPACING * size_bytes * 8 * 10**9 // wan.rate_bps
    starts_ns = sites.clock.now_ns + gap_ns * np.arange(count)
    for number, start_ns in enumerate(starts_ns.tolist()):
        sites.clock.at(start_ns, partial(sites.send, size_bytes, number))
    sites.clock.run_until(lambda: len(sites.completions["a0"]) == count, gap_ns * count + 10**10)
    ends_ns = [each.time_ns for each in sorted(sites.sent(), key=lambda each: each.queue_pair)]
    return np.asarray((ends_ns - starts_ns) / _MS)


def schemes() -> Result:
    """Compare the adaptive choice with the best fixed one, at 100 Gb/s and 25 ms."""
    with ProcessPoolExecutor() as pool:
        rows = list(pool.map(_compare, product(_SIZES, _LOSSES)))
    targets = [
        at_most(
            f"the adaptive choice's {measure} time, over the best fixed one's, at worst",
            max(row[f"{measure}, ms"] / row[f"best fixed {measure}"] for row in rows),
            1.1,
        )
        for measure in ("mean", "p99.9")
    ]
    note = "With fewer than 1,000 messages, p99.9 is the slowest one's time."
    return Result(targets, {"A message's time, with the adaptive choice": rows}, [note])


def _compare(case: tuple[int, tuple[float, float]]) -> dict[str, Any]:
    size_bytes, (loss, burst) = case
    count = min(_MOST_MESSAGES, _MOST_BYTES // size_bytes)
    times = {
        name: times_ms(Wan(loss=loss, burst=burst), size_bytes, count, nic)
        for name, nic in {"adaptive": {}, **_FIXED}.items()
    }
    row = {"size": format_size(size_bytes), "loss": loss, "burst": burst, "messages": count}
    for measure, of in (("mean", np.mean), ("p99.9", _tail)):
        _, best = min((of(times[name]), name) for name in _FIXED)
        row[f"{measure}, ms"] = float(of(times["adaptive"]))
        row[f"best fixed {measure}"], row[f"its scheme, for {measure}"] = (
            float(of(times[best])),
            best,
        )
    return row


def _tail(times: NDArray[np.float64]) -> float:
    return float(np.percentile(times, 99.9, method="inverted_cdf"))


def worked_example() -> Result:
    """Send 128 MiB at 400 Gb/s and 25 ms, as in SDR-RDMA's model, whose results are worked out."""
    rows, gaps = [], []
    for name, loss, count, nic, model_ms in _EXAMPLE:
        mean_ms = float(
            times_ms(Wan(loss=loss, rate_bps=400 * 10**9), 128 << 20, count, nic).mean()
        )
        rows.append(
            {"case": name, "loss": loss, "messages": count, "mean, ms": mean_ms, "model": model_ms}
        )
        gaps += [100 * abs(mean_ms / model_ms - 1)] if model_ms else []
    target = at_most("the largest gap from SDR-RDMA's model", max(gaps), 10, "%")
    return Result([target], {"128 MiB at 400 Gb/s and 25 ms": rows})
