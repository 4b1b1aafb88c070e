"""What `treadle topo check` reports: all that can be known of a fabric without running it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from treadle_controller.controller import Controller
from treadle_controller.entries import CloneSession, Entry, MulticastGroup
from treadle_controller.fabric import Fabric, analysis
from treadle_controller.fabric.model import INT_HEADROOM_BYTES
from treadle_controller.jobs import full_roster
from treadle_controller.mechanisms import MECHANISMS
from treadle_controller.schema import Schema
from treadle_controller.state import State
from treadle_core.profiles import Profile

_GROUPS, _NODES = "multicast groups", "multicast nodes"
_NOT_TOFINOS_TABLES = "these tables are v1model's: `treadle deploy --dry-run` checks Tofino's"


@dataclass(frozen=True)
class TableUse:
    """A table on the switch that fills it most, with one job."""

    table: str
    switch: str
    entries: int
    limit: int


@dataclass(frozen=True)
class Findings:
    """`problems` are what would stop the fabric from running. All else is for the designer."""

    name: str
    hosts: int
    endpoints: int
    switches: int
    links: int
    tiers: dict[int, int]
    """The number of switches in each tier."""
    leaves: list[str]
    oversubscription: dict[int, float]
    bisection_bps: int
    single_points_of_failure: list[str]
    single_homed_hosts: int
    host_mtu: int
    fabric_mtu: int
    """What links between switches must carry, for the largest INT stack to fit."""
    pfc_cycle: list[str]
    unavailable: dict[str, str]
    """The mechanisms that this fabric rules out, and why."""
    tables: list[TableUse]
    problems: list[str]
    notes: list[str]


def check(fabric: Fabric, profile: Profile, schema: Schema) -> Findings:
    """Examine a fabric for one target."""
    tables = _table_use(State(fabric, profile), schema)
    return Findings(
        name=fabric.spec.name,
        hosts=len(fabric.hosts),
        endpoints=len(fabric.endpoints),
        switches=len(fabric.switches),
        links=len(fabric.links),
        tiers=dict(sorted(Counter(switch.tier for switch in fabric.switches.values()).items())),
        leaves=[leaf.name for leaf in fabric.leaves],
        oversubscription=analysis.oversubscription(fabric),
        bisection_bps=analysis.bisection_bps(fabric),
        single_points_of_failure=analysis.single_points_of_failure(fabric),
        single_homed_hosts=sum(
            len({e.switch for e in nics}) == 1 for nics in fabric.hosts.values()
        ),
        host_mtu=fabric.mtu,
        fabric_mtu=fabric.mtu + INT_HEADROOM_BYTES,
        pfc_cycle=analysis.pfc_cycle(fabric),
        unavailable={each.name: why for each in MECHANISMS if (why := each.obstacle(fabric))},
        tables=tables,
        problems=[
            f"{use.switch} needs {use.entries:,} entries in {use.table}, "
            f"and {profile.name} allows {use.limit:,}"
            for use in tables
            if use.entries > use.limit
        ],
        notes=[*fabric.notes, *([_NOT_TOFINOS_TABLES] if profile.chip else [])],
    )


def _table_use(state: State, schema: Schema) -> list[TableUse]:
    limits = {name: table.size for name, table in schema.tables.items()}
    limits |= {_GROUPS: state.profile.max_groups, _NODES: state.profile.max_group_nodes}
    # Some mechanisms plan nothing until there is a job, so have one that reaches every leaf.
    members = {each.switch: each for each in state.fabric.endpoints.values()}.values()
    parts = Controller(state, schema, rosters=[full_roster("check", members)]).plan.parts.values()
    counted: dict[int, Counter[str]] = {}  # many switches share one tuple
    fullest: dict[str, TableUse] = {}
    for switch in state.fabric.switches:
        total: Counter[str] = Counter()
        for entries in (part[switch] for part in parts if switch in part):
            total += counted.get(id(entries)) or counted.setdefault(id(entries), _count(entries))
        for table, count in total.items():
            if table not in fullest or count > fullest[table].entries:
                fullest[table] = TableUse(table, switch, count, limits[table])
    return sorted(fullest.values(), key=lambda use: -use.entries / use.limit)


def _count(entries: Sequence[Entry]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for item in entries:
        if isinstance(item, MulticastGroup | CloneSession):  # BMv2 makes a group of each session
            replicas = item.replicas if isinstance(item, MulticastGroup) else (item.replica,)
            counts[_GROUPS] += 1
            counts[_NODES] += len({replica.instance for replica in replicas})
        elif item.match is not None:
            counts[item.table] += 1
    return counts
