"""Chooses the hosts that the tour uses."""

from treadle_controller.fabric import Endpoint, Fabric
from treadle_controller.fabric.site import AclRule
from treadle_controller.fabric.site_checks import is_prefix
from treadle_controller.fabric.values import parse_prefix
from treadle_lab.live.ranks import hosts_by_tenant


def toured_hosts(fabric: Fabric) -> list[Endpoint]:
    """Return the first NICs of the most hosts of one site that can all reach each other.

    A bonded host chooses its own link, so the tour could not say where its flows should go.
    """
    denials = [r for r in fabric.spec.acl if r.action == "deny" and not r.destination_port]
    best: list[Endpoint] = []
    for names in hosts_by_tenant(fabric):
        chosen: list[Endpoint] = []
        for host in (fabric.endpoints[name] for name in names):
            if chosen and fabric.site_of(host) != fabric.site_of(chosen[0]):
                continue
            is_barred = any(_separates(rule, host, other) for rule in denials for other in chosen)
            chosen += [] if host.bond or is_barred else [host]
        best = max(best, chosen, key=len)
    return best


def _separates(rule: AclRule, one: Endpoint, other: Endpoint) -> bool:
    return any(
        _matches(rule.source, source) and _matches(rule.destination, destination)
        for source, destination in ((one, other), (other, one))
    )


def _matches(ends: tuple[str, ...], host: Endpoint) -> bool:
    return not ends or any(
        host.ip in parse_prefix(end) if is_prefix(end) else end in (host.host, host.tenant)
        for end in ends
    )
