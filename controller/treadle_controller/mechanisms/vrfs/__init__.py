"""Tenants, IPv6 and routes to the outside, at the first leaf. See `p4src/v1model/vrfs.p4`."""

from collections.abc import Iterator
from functools import lru_cache

from treadle_controller.entries import Prefix
from treadle_controller.fabric import Fabric
from treadle_controller.fabric.tenants import Vrf, tenancy_of
from treadle_controller.mechanisms.vrfs.destinations import tables_of
from treadle_controller.mechanisms.vrfs.lingering import VRFS_DOCUMENT, LingeringExits, routed_exits
from treadle_controller.mechanisms.vrfs.routes import by_leaf, has_routes
from treadle_controller.mechanisms.vrfs.sources import source_checks
from treadle_controller.state import Live, Mechanism, Origin, Planned, State, ignores_jobs
from treadle_core.wire.locators import EXIT_LOCATORS


class Vrfs(Mechanism):
    """Gives each leaf the VRFs of its hosts and routers, and has the fabric route to the exits."""

    name = VRFS_DOCUMENT

    @ignores_jobs
    def plan(self, state: State) -> Planned:
        if not state.fabric.has_vrfs:
            return ()
        tables = tables_of(state)
        announced = tuple(each for each in state.origins if each.prefix.value not in EXIT_LOCATORS)
        return [
            *source_checks(state.fabric, announced),
            *(
                (leaf, [t for v in vrfs for t in tables[v]])
                for leaf, vrfs in _vrfs_by_leaf(state.fabric)
            ),
        ]

    def announce(self, state: State) -> Iterator[Origin]:
        """A dead link changes only an exit's origins, however many prefixes take that exit."""
        for each in routed_exits(state):
            for leaf, here in by_leaf(each.serving(state.down)).items():
                chosen = here[each.turn % len(here)]
                yield Origin(Prefix(each.locator, 32), leaf, chosen.port, chosen.mac)

    async def run_live(self, live: Live) -> None:
        while not (has_routes(live.state.fabric) or live.state.documents.get(self.name)):
            await live.changed()
        await LingeringExits(live).run()


@lru_cache(maxsize=2)
def _vrfs_by_leaf(fabric: Fabric) -> list[tuple[str, list[Vrf]]]:
    vrf_of = tenancy_of(fabric).vrf_of
    leaves = by_leaf(tuple(fabric.attached.values())).items()
    return [(leaf, list(dict.fromkeys(vrf_of[e.name] for e in here))) for leaf, here in leaves]
