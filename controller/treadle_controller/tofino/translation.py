"""Turns one switch's plan into the entries of its TNA program."""

from collections.abc import Sequence

from treadle_controller.entries import Entry
from treadle_controller.fabric.port_map import PortMap
from treadle_controller.state import State
from treadle_controller.tofino.aggregation import aggregation
from treadle_controller.tofino.congestion import isolation, marking
from treadle_controller.tofino.context import Context, Translator
from treadle_controller.tofino.multicast import multicast
from treadle_controller.tofino.ports import liveness, ports
from treadle_controller.tofino.routing import routing
from treadle_controller.tofino.telemetry import telemetry
from treadle_core.profiles import Profile

_TRANSLATORS: dict[Translator, tuple[str, ...]] = {
    ports: ("ingress_ports", "egress_ports"),
    routing: ("routes", "next_hops"),
    multicast: (
        "multicast_place",
        "multicast_arrivals",
        "multicast_departures",
        "multicast_uplinks",
        "multicast_downlinks",
        "multicast_jobs",
    ),
    telemetry: ("watchlist", "reporting", "flow_filter"),
    liveness: ("probing",),
    marking: ("marking",),
    isolation: ("isolation", "isolation_bars", "watched_ports"),
    aggregation: ("aggregation_trees",),
}
"""Each with the tables that it reads, in the order in which a switch gets their entries."""

LEFT_OUT = frozenset({"flowlets", "loss_reporting", "hop_filter", "drop_filter", "watched_jobs"})
"""The tables of the v1model program that no TNA program has."""

KNOWN_TABLES = LEFT_OUT.union(*_TRANSLATORS.values())


def translate(
    entries: Sequence[Entry], state: State, switch: str, profile: Profile, port_map: PortMap
) -> list[Entry]:
    """Return what a switch of `profile` should hold, given the whole of its plan.

    An entry of any other table, such as a plug-in's, is passed on as it is.
    """
    context = Context(state, state.fabric.switches[switch], profile, port_map, entries)
    others = [
        row.entry for name, rows in context.rows.items() if name not in KNOWN_TABLES for row in rows
    ]
    own = [item for translator in _TRANSLATORS for item in translator(context)]
    return list(dict.fromkeys([*own, *others]))
