"""Which hosts, and which ways out, survive the loss of one link or one leaf."""

from collections.abc import Iterator

from treadle_controller.fabric.model import Endpoint, Fabric
from treadle_core.bonds.links import ROUND_S
from treadle_core.profiles import Profile
from treadle_core.units import format_duration

_MS = 10**6
_SAFE_OUTAGE_NS = 50 * _MS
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
    period_ns = fabric.spec.controller.probe_period or profile.probe_period_ns
    if period_ns > (longest_ns := _longest_probe_period_ns(profile)):
        return (
            f"a hung leaf would cost up to {format_duration(_PERIODS_TO_SILENCE * period_ns)}: set "
            f"`controller.probe_period` to {format_duration(longest_ns)} or less"
        )
    return None


def _longest_probe_period_ns(profile: Profile) -> int:
    """The slowest repair is of silent uplinks. The leaf notices, answers the host's next probe, and
    the host changes its routes, in about 1 ms. A few frames cross switches on the way."""
    after_ns = round(ROUND_S * 1e9) + _MS + 4 * profile.hop_latency_ns
    return (_SAFE_OUTAGE_NS - after_ns) // _PERIODS_TO_SILENCE // _MS * _MS
