"""Tracing: watch a flow for a while, and return the paths that its packets took."""

import asyncio
import time
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Annotated

from fastapi import APIRouter, Query

from treadle_controller.api.access import Running
from treadle_controller.collector import Hop, PacketPath
from treadle_controller.fabric import Fabric
from treadle_controller.state import State, Watch

router = APIRouter(tags=["telemetry"])

_POLL_S = 0.02


@dataclass
class HopView:
    """One switch's part. `queue_depth` is in `queue_unit`, as it was when the packet left."""

    switch: str
    came_from: str
    went_to: str
    latency_ns: int
    queue: int
    queue_depth: int
    queue_unit: str


@dataclass
class PathView:
    """One packet's way through the fabric."""

    source: str
    destination: str
    protocol: int
    source_port: int
    destination_port: int
    complete: bool
    hops: list[HopView]


@router.post("/traces")
async def trace(
    service: Running,
    source: str,
    destination: str,
    packets: Annotated[int, Query(ge=1, le=1000)] = 1,
    wait_s: Annotated[float, Query(gt=0, le=100)] = 10,
) -> list[PathView]:
    """Watch TCP and UDP from one host to another, until `packets` have passed or time is up."""
    controller, collector = service.controller, service.collector
    ends = [controller.state.fabric.endpoint(name).ip for name in (source, destination)]
    watch = Watch(source=str(ends[0]), destination=str(ends[1]))
    start, deadline_s = collector.count, time.monotonic() + wait_s
    found: list[PacketPath] = []
    try:
        await service.commit(controller.set_watches([*controller.state.watches, watch]))
        while len(found) < packets and time.monotonic() < deadline_s:
            await asyncio.sleep(_POLL_S)
            found += [
                path
                for path in collector.paths
                if path.number > start
                and [path.flow.source, path.flow.destination] == [int(end) for end in ends]
            ]
            start = collector.count
    finally:
        others = [each for each in controller.state.watches if each is not watch]
        await service.commit(controller.set_watches(others))
    return [_view(controller.state, path) for path in found[:packets]]


def _view(state: State, path: PacketPath) -> PathView:
    flow, fabric = path.flow, state.fabric
    hops = [_hop(state, hop) for hop in path.hops if hop.get("node") in fabric.switch_by_id]
    source, destination = (_host(fabric, ip) for ip in (flow.source, flow.destination))
    # A stack whose report was lost leaves a path that does not begin at its source.
    complete = path.complete and bool(hops) and hops[0].came_from == source.partition(".")[0]
    return PathView(
        source, destination, flow.protocol, flow.source_port, flow.destination_port, complete, hops
    )


def _host(fabric: Fabric, ip: int) -> str:
    return fabric.endpoint_by_ip[ip].name if ip in fabric.endpoint_by_ip else str(IPv4Address(ip))


def _hop(state: State, hop: Hop) -> HopView:
    switch, cell_bytes = state.fabric.switch_by_id[hop["node"]], state.profile.cell_bytes
    ports = (switch.port_at.get(hop.get(key, 0)) for key in ("ingress_port", "egress_port"))
    came_from, went_to = (port.peer.node if port else "?" for port in ports)
    return HopView(
        switch.name,
        came_from,
        went_to,
        hop.get("latency", 0) * state.profile.tick_ns,
        hop.get("queue", 0),
        hop.get("depth", 0) * (cell_bytes or 1),
        "bytes" if cell_bytes else "packets",
    )
