"""The controller's state that the collector needs, to turn the ids in reports into names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Self

from treadle_controller.collector import reports
from treadle_controller.collector.addresses import Addresses
from treadle_controller.collector.reports import Flow, Hop, PacketPath
from treadle_controller.collector.views import FlowName, HopView, PathView
from treadle_controller.controller import Controller
from treadle_controller.fabric import End, Fabric, Link, Port
from treadle_controller.fabric.site import PROTOCOLS
from treadle_controller.state import Origin
from treadle_core.jobs import Departure, Job
from treadle_core.profiles import Profile
from treadle_core.wire.base import PROTOCOL_UDP
from treadle_core.wire.congestion import UDP_PORT_ROCE
from treadle_core.wire.spraying import UDP_PORT_SPRAY
from treadle_core.wire.telemetry import REPORT_NO_PORT

_UDP_TRANSPORTS = {UDP_PORT_ROCE: "roce", UDP_PORT_SPRAY: "spray"}
_PROTOCOLS = {number: name for name, number in PROTOCOLS.items()}
_addresses = lru_cache(maxsize=1)(Addresses)


@dataclass(frozen=True)
class Context:
    """The controller's view. `lossy` has each lossy link's loss rate, by its receiving port."""

    fabric: Fabric
    profile: Profile
    period_ns: int
    jobs: tuple[Job, ...] = ()
    problems: Mapping[Link, str] = field(default_factory=dict)
    """For each link that is routed around, the reason."""
    lossy: Mapping[End, float] = field(default_factory=dict)
    port_maps: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    """For a switch whose reports do not use the fabric's port numbers, its number for each."""
    deaths: Mapping[str, Departure] = field(default_factory=dict)
    """By job, the first of its ranks to have died."""
    incomplete_jobs: frozenset[str] = frozenset()
    """The jobs that have lost a rank."""
    host_loss: Mapping[str, float] = field(default_factory=dict)
    """By endpoint, the loss that a rank there has recently measured on its link."""
    origins: tuple[Origin, ...] = ()

    @classmethod
    def of(cls, controller: Controller) -> Self:
        """Return the context of a controller's present state."""
        state = controller.state
        problems = {link: controller.health.links.reason(link) for link in state.down}
        lossy = dict(controller.health.losses.lossy)
        gone = {name: r.departures for name, r in controller.rosters.items() if r.departures}
        deaths = {name: d for name, each in gone.items() for d in reversed(each) if d.is_death}
        return cls(
            state.fabric,
            state.profile,
            state.telemetry_period_ns,
            state.jobs,
            problems,
            lossy,
            deaths=deaths,
            incomplete_jobs=frozenset(gone),
            origins=state.origins,
        )

    @cached_property
    def addresses(self) -> Addresses:
        """Whose each address is."""
        return _addresses(self.fabric, self.origins)

    @property
    def depth_unit(self) -> str:
        """What `depth` counts."""
        return "bytes" if self.profile.cell_bytes else "packets"

    def depth(self, node: int, reported: float) -> int:
        """Return the depth of a switch's queue in `depth_unit`."""
        units = self.fabric.units(self.fabric.switch_by_id[node].name, self.profile)
        return round(reported * (units.cell_bytes or 1))

    def port(self, node: int, device_port: int) -> tuple[End, Port] | None:
        """Return the port that a report names, if the fabric has it."""
        return self._ports.get((node, device_port))

    def host_of(self, job: Job, rank: int) -> str:
        """Return the name of a rank's endpoint."""
        return self.fabric.endpoint_by_id[job.members[rank]].name

    def flow_name(self, flow: Flow) -> FlowName:
        """Name a flow."""
        if flow.kind == reports.OTHER:
            label = f"EtherType {flow.source:#06x}" if flow.source else "an unknown flow"
            return FlowName(label, "other")
        if flow.kind in (reports.IP, reports.IPV6):
            return self._ip_flow_name(flow)
        job = self._job_names.get(flow.destination, f"#{flow.destination}")
        if flow.kind == reports.AGGREGATION:
            return FlowName(f"aggregation of job {job}", "aggregation", job=job)
        endpoint = self.fabric.endpoint_by_id.get(flow.source)
        source = endpoint.name if endpoint else f"#{flow.source}"
        return FlowName(f"multicast of job {job} from {source}", "multicast", source, job=job)

    def path_view(self, path: PacketPath) -> PathView:
        """Name a path's hops."""
        flow, hops = path.flow, self.hop_views(path.hops)
        source, destination = self.addresses.names_of(flow)
        # A stack whose report was lost leaves a path that does not begin at its source.
        begins_at_source = bool(hops) and hops[0].came_from == source.partition(".")[0]
        complete = path.complete and begins_at_source and len(hops) == len(path.hops)
        ports = flow.source_port, flow.destination_port
        return PathView(source, destination, flow.protocol, *ports, complete, hops)

    def hop_views(self, hops: tuple[Hop, ...]) -> list[HopView]:
        """Name the hops that are at the fabric's switches."""
        return [self._hop_view(hop) for hop in hops if hop.get("node") in self.fabric.switch_by_id]

    def _hop_view(self, hop: Hop) -> HopView:
        came, went = (
            self.port(hop["node"], hop.get(k, 0)) for k in ("ingress_port", "egress_port")
        )
        nowhere = "" if came and hop.get("egress_port") == REPORT_NO_PORT else "?"
        return HopView(
            self.fabric.switch_by_id[hop["node"]].name,
            came[1].peer.node if came else "?",
            went[1].peer.node if went else nowhere,
            hop["latency"] * self.profile.tick_ns if "latency" in hop else None,
            hop.get("queue"),
            self.depth(hop["node"], hop["depth"]) if "depth" in hop else None,
            self.depth_unit,
            came[0].port if came else 0,
            went[0].port if went else 0,
        )

    def _ip_flow_name(self, flow: Flow) -> FlowName:
        source, destination = self.addresses.names_of(flow)
        ports = flow.source_port, flow.destination_port
        protocol = _PROTOCOLS.get(flow.protocol, f"protocol {flow.protocol}")
        if flow.protocol == PROTOCOL_UDP:
            protocol = _UDP_TRANSPORTS.get(flow.destination_port, protocol)
        shown = [f"[{end}]" if ":" in end else end for end in (source, destination)]
        if flow.kind == reports.IPV6 and shown == [source, destination]:
            protocol += " over IPv6"
        ends = " > ".join(map("{}:{}".format, shown, ports))
        label = f"{ends if any(ports) else f'{source} > {destination}'} {protocol}"
        return FlowName(label, "ip", source, destination, flow.protocol, *ports)

    @cached_property
    def _job_names(self) -> Mapping[int, str]:
        return {job.id: job.name for job in self.jobs}

    @cached_property
    def _ports(self) -> Mapping[tuple[int, int], tuple[End, Port]]:
        return {
            (switch.id, self.port_maps.get(name, {}).get(number, number)): (End(name, number), port)
            for name, switch in self.fabric.switches.items()
            for number, port in switch.port_at.items()
        }
