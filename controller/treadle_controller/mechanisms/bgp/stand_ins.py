"""Which of a session's traffic the other routers could take over. No I/O."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from treadle_controller.fabric import Fabric
from treadle_controller.fabric.tenants import tenancy_of
from treadle_controller.mechanisms.bgp.policy import PrefixSet
from treadle_controller.mechanisms.bgp.rib import Feed
from treadle_controller.mechanisms.vrfs.borders import is_last_resort
from treadle_controller.mechanisms.vrfs.routes import IpPrefix, silent_next_hops
from treadle_controller.state import State


class Service(NamedTuple):
    """What a session does for the fabric: the prefixes that it has announced, and those learned."""

    router: str
    announced: Set[IpPrefix]
    feeds: Sequence[Feed]

    def learned(self) -> set[IpPrefix]:
        """Return the accepted prefixes."""
        return set().union(*(routes for feed in self.feeds for routes in feed.accepted.values()))


def unreached(
    state: State, after: State, leaving: Service, others: Iterable[Service]
) -> frozenset[IpPrefix]:
    """Return the fabric's prefixes that the outside would have no way to.

    `after` is the state to come. A router that has a static route there, and no BGP, is
    taken to have static routes of its own to the fabric.
    """
    routers, bgp = _stand_ins(state, after, leaving.router), after.fabric.spec.bgp
    static = routers.difference(bgp.neighbours if bgp else ())
    versions = {each.version for each in _static_prefixes(after.fabric, static)}
    cover = PrefixSet(p for each in others if each.router in routers for p in each.announced)
    left = (each for each in leaving.announced if each.version not in versions)
    return frozenset(each for each in left if not cover.covering(each))


def sole_duty(
    state: State, after: State, leaving: Service, others: Sequence[Service]
) -> str | None:
    """Return, in words, something that only this session does."""
    if prefixes := unreached(state, after, leaving, others):
        return f"no other router is told of {min(prefixes)}"
    routers = _stand_ins(state, after, leaving.router)
    known = _static_prefixes(after.fabric, routers)
    known.update(*(each.learned() for each in others if each.router in routers))
    if left := leaving.learned() - known:
        cover = PrefixSet(known)
        if prefix := next((each for each in left if not cover.covering(each)), None):
            return f"no other router has a route to {prefix}"
    return None


def hosts_by_router(fabric: Fabric) -> Mapping[str, frozenset[str]]:
    """Return the NICs that each router serves."""
    tenancy = tenancy_of(fabric)
    vrfs = {tenancy.vrf_of[name] for name in fabric.routers}
    served = {vrf: frozenset(each.name for each in tenancy.reachable_from(vrf)) for vrf in vrfs}
    return {name: served[tenancy.vrf_of[name]] for name in fabric.routers}


def _stand_ins(state: State, after: State, router: str) -> set[str]:
    """Return the routers that work now, stay, and serve all the hosts of this one."""
    served, silent = hosts_by_router(state.fabric), silent_next_hops(state)
    return {
        name
        for name, each in state.fabric.routers.items()
        if name in after.fabric.routers
        and each.switch not in after.drained
        and served[name] >= served[router]
        and not (each.link in state.down or name in silent or is_last_resort(state, name))
    }


def _static_prefixes(fabric: Fabric, routers: Set[str]) -> set[IpPrefix]:
    return {IpPrefix.of(e.prefix) for e in fabric.spec.routes if not routers.isdisjoint(e.via)}
