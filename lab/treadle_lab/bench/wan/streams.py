"""What long transfers get of a link between sites: alone, in numbers, and when a path fails."""

from dataclasses import replace

from treadle_host.roce.nic import engine_interface
from treadle_lab.bench import Result, at_least
from treadle_lab.bench.wan.two_sites import TwoSites, Wan
from treadle_lab.sim import Faults

_MS = 10**6
_ENDLESS_BYTES = 10**12
_CONNECTIONS, _CONNECTION_BYTES = 10_000, 10**6
_RECOVERIES = "adaptive", "selective-repeat", "erasure", "go-back-n"


def goodput() -> Result:
    """Count the bytes that are acknowledged in five round trips, from the first ACKs on."""
    rows = []
    for round_trip_ms, burst in ((25, 1), (25, 8), (100, 1), (300, 1), (300, 8)):
        wan = Wan(round_trip_ms * _MS, loss=0.01, burst=burst)
        shares = {f"{each}, %": 100 * _steady_share(wan, each) for each in _RECOVERIES}
        rows.append({"round trip, ms": round_trip_ms, "burst": burst, **shares})
    least = min(row["adaptive, %"] for row in rows)
    target = at_least("goodput at 1% loss, as a share of 100 Gb/s, the least", least, 90, "%")
    return Result([target], {"One connection at 1% loss": rows})


def _steady_share(wan: Wan, recovery: str) -> float:
    sites = TwoSites(wan, recovery=recovery)
    sites.send(_ENDLESS_BYTES)
    sites.clock.run_for(wan.round_trip_ns)
    before_bytes = sites.status().acked_bytes
    sites.clock.run_for(duration_ns := 5 * wan.round_trip_ns)
    return 8e9 * (sites.status().acked_bytes - before_bytes) / duration_ns / wan.rate_bps


def connections() -> Result:
    """Start 10,000 connections at once, each with one message."""
    wan = Wan(loss=0.01)
    sites = TwoSites(wan)
    for connection in range(_CONNECTIONS):
        sites.send(_CONNECTION_BYTES, connection)
    sites.clock.run_until(lambda: len(sites.completions["a0"]) == _CONNECTIONS, 10**10)
    ends_ns = [each.time_ns for each in sites.sent()]
    share = 8e9 * _CONNECTIONS * _CONNECTION_BYTES / max(ends_ns) / wan.rate_bps
    row = {
        "connections": len(ends_ns),
        "first ends, ms": min(ends_ns) / _MS,
        "last ends, ms": max(ends_ns) / _MS,
        "goodput, %": 100 * share,
        "bytes for each": engine_interface("wan")[1].wan_connection_bytes(),
        "shared log, bytes": sites.status().log_bytes,
    }
    target = at_least("connections that finish, of as many at once", len(ends_ns), _CONNECTIONS)
    return Result([target], {"1 MB on each connection, at 1% loss and 25 ms": [row]})


def sharing() -> Result:
    """Let hosts share the link, with the last of them a second late."""
    rows = []
    for senders in (2, 4, 16):
        sites = TwoSites(Wan(loss=0.01, pairs=senders))
        for pair in range(senders - 1):
            sites.send(_ENDLESS_BYTES, pair=pair)
        sites.clock.run_for(1000 * _MS)
        sites.send(_ENDLESS_BYTES, pair=senders - 1)
        first, _, _, fourth = (sites.goodputs_bps(1000 * _MS) for _ in range(4))
        rows.append(
            {
                "senders": senders,
                "fairness in the first second": jains_index(first),
                "in the fourth": jains_index(fourth),
                "goodput then, %": 100 * sum(fourth) / sites.wan.rate_bps,
            }
        )
    least = min(row["in the fourth"] for row in rows)
    target = at_least("Jain's index of the senders' rates, the least", least, 0.95)
    return Result([target], {"Hosts that share one link, at 1% loss and 25 ms": rows})


def jains_index(rates: list[float]) -> float:
    """Return 1 for equal rates, and 1/n if one of n has it all."""
    return sum(rates) ** 2 / len(rates) / sum(rate**2 for rate in rates)


def paths() -> Result:
    """Send over four links that each carry half of the host's rate, and then spoil one."""
    rows = []
    wan = Wan(loss=0.001, links=4, rate_bps=50 * 10**9, host_bps=100 * 10**9)
    for name, fault in (("loses 20%", Faults(loss=0.2)), ("falls silent", Faults(silent=True))):
        sites = TwoSites(wan)
        sites.send(_ENDLESS_BYTES)
        sites.clock.run_for(500 * _MS)
        (before,) = sites.goodputs_bps(250 * _MS)
        sites.network.between("west", "east")[0].set_faults(fault)
        (during,), _, (after,) = (sites.goodputs_bps(250 * _MS) for _ in range(3))
        rates = {"before": before, "first 250 ms": during, "from 500 ms": after}
        rows.append({"one link": name} | {f"{k}, Gb/s": bps / 1e9 for k, bps in rates.items()})
    one_path = TwoSites(replace(wan, loss=0), paths=1)
    one_path.send(_ENDLESS_BYTES)
    one_path.clock.run_for(500 * _MS)
    rows.append(
        {
            "one link": "is all that is used",
            "before, Gb/s": one_path.goodputs_bps(250 * _MS)[0] / 1e9,
        }
    )
    return Result([], {"Four links of 50 Gb/s, and a host of 100": rows})
