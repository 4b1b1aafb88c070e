"""Lowers intent to entries of the Tofino Native Architecture (TNA) programs: `docs/tofino.md`.

Where Tofino cannot compute what the v1model program does, the controller computes it beforehand,
as more entries. Each module here is named after the P4 file that it serves.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from treadle_controller import mechanisms
from treadle_controller.entries import Entry, MulticastGroup, Table
from treadle_controller.fabric.port_map import PortMap
from treadle_controller.mechanisms.vrfs.destinations import VrfTable
from treadle_controller.mechanisms.vrfs.sources import Sources
from treadle_controller.state import Item, State
from treadle_controller.tofino import (
    aggregation,
    bonds,
    congestion,
    multicast,
    ports,
    routing,
    telemetry,
    trimming,
    tunnels,
)
from treadle_controller.tofino.chip import Chip
from treadle_controller.tofino.rules import check
from treadle_controller.v1model import site
from treadle_controller.v1model.lowering import TABLES, local_routes
from treadle_core.profiles import Profile

__all__ = ["LOWERINGS", "Tna", "check", "translate"]

LOWERINGS: dict[type, Callable[[Any, Chip], Iterable[Entry]]] = {
    MulticastGroup: lambda group, chip: [chip.on_device_ports(group)],
    mechanisms.ports.SwitchPorts: ports.ports,
    VrfTable: lambda table, _: site.vrf_table(table),
    Sources: lambda checks, _: site.sources(checks),
    mechanisms.acl.AccessList: lambda rules, _: site.access_list(rules),
    mechanisms.standbys.Standby: lambda standby, _: site.standby(standby),
    mechanisms.bonds.BondPorts: lambda leaf, _: bonds.bond_ports(leaf),
    mechanisms.routing.LocalRoutes: lambda routes, _: local_routes(routes),
    mechanisms.routing.RoutingTable: lambda table, _: routing.routing_table(table),
    mechanisms.liveness.Probing: ports.probing,
    mechanisms.tunnels.TunnelEnd: tunnels.end,
    mechanisms.tunnels.Tunnel: tunnels.tunnel,
    mechanisms.tunnels.hubs.Hub: multicast.hub,
    mechanisms.multicast.Place: multicast.place,
    mechanisms.multicast.AdmittedJob: multicast.admitted_job,
    mechanisms.aggregation.JobTrees: aggregation.trees,
    mechanisms.congestion.Flowlets: lambda *_: (),  # `check` refuses these
    mechanisms.congestion.Marking: congestion.marking,
    mechanisms.congestion.Isolation: congestion.isolation,
    mechanisms.spraying.Trimming: trimming.trimming,
    mechanisms.telemetry.Reporting: telemetry.reporting,
    mechanisms.telemetry.ReportFilters: telemetry.report_filters,
    mechanisms.telemetry.WatchedJob: lambda *_: (),  # no TNA program reports a job's packets
    mechanisms.telemetry.FlowRule: telemetry.flow_rule,
}


@dataclass(frozen=True)
class Tna(Chip):
    """The TNA program of one profile. A table that both programs have keeps its name."""

    @property
    def tables(self) -> Mapping[str, Table]:
        """What its fields mean."""
        return TABLES

    def lower(self, item: Item) -> Sequence[Entry]:
        """Return the entries for a piece of intent. A plug-in's row stands for itself."""
        lowering = LOWERINGS.get(type(item))
        return tuple(lowering(item, self)) if lowering else (cast(Entry, item),)

    def problems(self, entries: Sequence[Entry], state: State) -> list[str]:
        """Return the rules of the chip that these entries break."""
        return check(entries, state, self.profile, self.ports)


def translate(items: Iterable[Item], profile: Profile, port_map: PortMap) -> list[Entry]:
    """Return what a switch of `profile` should hold, given its items of a plan."""
    return [entry for item in items for entry in Tna(profile, port_map).lower(item)]
