"""Which hosts, and which ways out, survive the loss of one link or one leaf."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from treadle_controller.fabric.host_network import networks_reached
from treadle_controller.fabric.model import Endpoint, Fabric
from treadle_controller.fabric.tenants import Vrf, tenancy_of
from treadle_core.bonds.links import ROUND_S, SILENT_ROUNDS
from treadle_core.profiles import Profile
from treadle_core.units import format_duration

_MS = 10**6
_SAFE_OUTAGE_NS = 50 * _MS
_NOTICING_NS = _SAFE_OUTAGE_NS - _MS  # the rest is for a host to rewrite a few routes
_ROUTE_NS = 15_000  # to rewrite one: see docs/benchmarks.md
_ROUND_NS = round(ROUND_S * 1e9)
_PERIODS_TO_SILENCE = 3


def exposed_hosts(fabric: Fabric, profile: Profile) -> dict[str, str]:
    """Return the hosts that have several leaves and still are not safe, each with the reason.

    A host is safe if any such loss, silent or not, costs it under 50 ms with no controller.
    """
    return {
        name: reason
        for name, nics in fabric.hosts.items()
        if len({each.switch for each in nics}) > 1 and (reason := _weakness(fabric, profile, nics))
    }


def single_borders(fabric: Fabric) -> Iterator[str]:
    """Yield each router or leaf that all of a tenant's routers depend on."""
    by_tenant: dict[str, list[Endpoint]] = {}
    for router in fabric.routers.values():
        by_tenant.setdefault(router.tenant, []).append(router)
    for first, *others in by_tenant.values():
        if not others:
            yield f"router {first.name}"
        if all(each.switch == first.switch for each in others):
            yield f"border {first.switch}"


def _weakness(fabric: Fabric, profile: Profile, nics: tuple[Endpoint, ...]) -> str | None:
    if not nics[0].bond:
        return "each NIC's address is lost with its link: set `bond: true`"
    leaves = {each.switch for each in nics}
    for leaf in (fabric.switches[name] for name in sorted(leaves)):
        if not leaf.fabric_ports:
            return f"{leaf.name} has no link to another switch"
        for name in sorted({port.peer.node for port in leaf.fabric_ports} - leaves):
            others = {port.peer.node for port in fabric.switches[name].fabric_ports} - {leaf.name}
            if others.isdisjoint(leaves):
                return f"if {leaf.name} fails, {name} has no link to the host's other leaf"
            if name in fabric.plain_switches:
                return f"{name} is a plain switch, and would not notice that {leaf.name} has hung"
    return _slowness(fabric, profile, nics[0])


def _slowness(fabric: Fabric, profile: Profile, nic: Endpoint) -> str | None:
    """The slowest repairs are the host's own, when its link or its leaf's uplinks fall silent."""
    period_ns = fabric.spec.controller.probe_period or profile.probe_period_ns
    # A leaf notices its uplinks, and answers the next probe. A few frames cross switches meanwhile.
    answering_ns = _ROUND_NS + 4 * profile.hop_latency_ns
    longest_ns = (_NOTICING_NS - answering_ns) // _PERIODS_TO_SILENCE // _MS * _MS
    if period_ns > longest_ns:
        return (
            f"a hung leaf would cost up to {format_duration(_PERIODS_TO_SILENCE * period_ns)}: set "
            f"`controller.probe_period` to {format_duration(longest_ns)} or less"
        )
    slowest_ns = max(
        (SILENT_ROUNDS + 1) * _ROUND_NS, _PERIODS_TO_SILENCE * period_ns + answering_ns
    )
    most = (_SAFE_OUTAGE_NS - slowest_ns) // _ROUTE_NS
    versions = _route_versions(fabric, tenancy_of(fabric).vrf_of[nic.name])
    if (routes := sum(versions[address.version] for address in nic.addresses)) > most:
        return (
            f"a failover would rewrite {routes:,} routes on the host, and {most:,} fit in 50 ms: "
            "give the hosts that it reaches consecutive addresses"
        )
    return None


@lru_cache(maxsize=64)
def _route_versions(fabric: Fabric, vrf: Vrf) -> Counter[int]:
    """Return how many routes of each IP version a host in this VRF has."""
    vrfs = tenancy_of(fabric).vrf_of
    nic = next(each for each in fabric.endpoints.values() if vrfs[each.name] == vrf)
    return Counter(network.version for network in networks_reached(fabric, nic))
