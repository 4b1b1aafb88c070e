"""Ordinary traffic crosses the fabric."""

import statistics
from collections.abc import Iterator

from treadle_core.units import format_rate, format_size
from treadle_lab.live.lab import Lab
from treadle_lab.tour.hosts import toured_hosts
from treadle_lab.tour.on_hosts.routing import ping_all, transfer
from treadle_lab.tour.step import UnsuitableError, expect

TITLE = "Routing: ping, TCP and ECMP"

_MAX_PINGERS = 16
_STREAMS_PER_UPLINK = 16  # so that a fair hash leaves one idle less than once in a million tours
_SECONDS = 0.8


def run(lab: Lab) -> Iterator[str]:
    """Ping between all hosts, then send TCP from the first to the last and show its paths."""
    hosts = toured_hosts(lab.fabric)
    if len(hosts) < 2:
        raise UnsuitableError("it needs two hosts")
    pingers = hosts[:: -(-len(hosts) // _MAX_PINGERS)]
    others = {host.host: [other for other in hosts if other is not host] for host in pingers}
    times_ms = lab.call(
        ping_all, {h: {"addresses": [str(o.ip) for o in others[h]]} for h in others}
    )
    pairs = {(h, o.host): ms for h in others for o, ms in zip(others[h], times_ms[h], strict=True)}
    lost = [f"{source} to {target}" for (source, target), ms in pairs.items() if ms is None]
    expect(not lost, f"{len(lost)} of {len(pairs)} pings got no answer: {', '.join(lost[:5])}")
    median_ms = statistics.median(pairs.values())
    yield f"all {len(pairs)} pings answered, no static ARP, median {median_ms:.2f} ms"

    source, target = hosts[0], hosts[-1]
    uplinks = lab.fabric.switches[source.switch].uplinks
    streams = _STREAMS_PER_UPLINK * min(max(len(uplinks), 1), 16)
    slowest_bps = min(link.rate_bps for link in lab.fabric.links)
    size_bytes = max(10_000, int(min(slowest_bps, 10**8) / 8 * _SECONDS / streams))
    work = {"streams": streams, "size_bytes": size_bytes}
    before = _bytes_out(lab, source.switch)
    done = lab.call(
        transfer, {source.host: {"to": str(target.ip), **work}, target.host: {"to": None, **work}}
    )
    sent, received = done[source.host], done[target.host]
    expect(sent["digests"] == received["digests"], "the TCP data arrived damaged")
    rate = format_rate(8 * streams * size_bytes / received["seconds"])
    total = format_size(streams * size_bytes)
    yield f"{source.host} to {target.host}: {total} in {streams} TCP streams at {rate}, intact"

    if len(uplinks) > 1 and source.switch != target.switch and not lab.fabric.site_irregularity:
        after = _bytes_out(lab, source.switch)
        carried = [(port.peer.node, after[port.number] - before[port.number]) for port in uplinks]
        shares = ", ".join(f"{peer} {n / sum(n for _, n in carried):.0%}" for peer, n in carried)
        expect(min(n for _, n in carried) >= size_bytes, f"ECMP left an uplink idle: {shares}")
        yield f"ECMP shared it out: {shares}"


def _bytes_out(lab: Lab, switch: str) -> dict[int, int]:
    ports = lab.client.get(f"switches/{switch}/counters")["ports"]
    return {port["port"]: port["bytes_out"] for port in ports}
