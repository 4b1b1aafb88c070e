"""The flows of a running fabric's scene, pieced together from the collector's picture."""

from dataclasses import replace
from typing import Any

from treadle_controller.collector.views import FlowName, Picture
from treadle_controller.ui.scene import Flow, Hop, Topology
from treadle_core.wire.base import PROTOCOL_TCP, PROTOCOL_UDP, Queue
from treadle_core.wire.congestion import UDP_PORT_ROCE
from treadle_core.wire.spraying import UDP_PORT_SPRAY


def flows_of(topology: Topology, picture: Picture) -> list[Flow]:
    """Return the flows that are known from their INT reports, or from the queues that they fill."""
    names: dict[str, FlowName] = {}
    hops: dict[str, dict[int, Hop]] = {}

    def note(flow: FlowName, port: str, **known: Any) -> None:
        names.setdefault(flow.label, flow)
        path = hops.setdefault(flow.label, {})
        for wire in topology.wires_from([port]):
            path[wire] = replace(path.get(wire, Hop(wire)), **known)

    for watched in picture.flows:
        for hop in watched.hops:
            for wire in topology.wires_from([f"{hop.switch}:{hop.ingress_port}"]):
                note(watched.flow, str(topology.ends(wire)[1]))
            # The page adds up the latencies that it is given, and a part must not pass for all.
            latency_ns = None if watched.latency_ns is None else hop.latency_ns
            note(watched.flow, f"{hop.switch}:{hop.egress_port}", latency_ns=latency_ns)
    samples: dict[str, int] = {}
    for queue in picture.queues:
        samples[queue.source] = samples.get(queue.source, 0) + queue.samples
    for queue in picture.queues:
        for each in queue.flows:
            share = each.share * queue.samples / (samples[queue.source] or 1)
            note(each.flow, queue.source, share=round(share, 3))
            if queue.queue == Queue.CONGESTING.name.lower():
                note(each.flow, queue.source, isolated=True)
    for isolated in picture.isolated:
        for port in isolated.ports:
            note(isolated.flow, port, isolated=True)
    return [_flow(topology, names[label], path) for label, path in hops.items()]


def _flow(topology: Topology, name: FlowName, known: dict[int, Hop]) -> Flow:
    """Build a flow. Its path starts and ends with its hosts' links, even if none reported them."""
    source, destination = name.source or "", name.destination or ""
    first = [2 * topology.endpoints[source]] if source in topology.endpoints else []
    last = [2 * topology.endpoints[destination] + 1] if destination in topology.endpoints else []
    wires = first + [wire for wire in known if wire not in first + last] + last
    hops = [known.get(wire, Hop(wire)) for wire in wires]
    isolated = any(hop.isolated for hop in hops)
    return Flow(name.label, source, destination, _kind(name), None, isolated, hops)


def _kind(name: FlowName) -> str:
    if name.kind != "ip":
        return f"{name.job}'s {name.kind}" if name.job else name.label
    if (name.protocol, name.destination_port) == (PROTOCOL_UDP, UDP_PORT_ROCE):
        return f"RoCE from port {name.source_port}"
    if (name.protocol, name.destination_port) == (PROTOCOL_UDP, UDP_PORT_SPRAY):
        return f"sprayed from port {name.source_port} up"
    if protocol := {PROTOCOL_TCP: "TCP", PROTOCOL_UDP: "UDP"}.get(name.protocol):
        return f"{protocol} {name.source_port} to {name.destination_port}"
    return f"IP protocol {name.protocol}"
