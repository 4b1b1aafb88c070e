"""Sites, and the wide-area (WAN) links between them. Each site has its own tiers and pods."""

from collections.abc import Iterable, Iterator, Mapping

from treadle_controller.fabric.cabling import Cabling
from treadle_controller.fabric.model import Endpoint, Fabric
from treadle_controller.fabric.spec import FabricSpec
from treadle_controller.fabric.tiers import Tiers, find_tiers, hops_from
from treadle_core.documents import FieldError, suggestion
from treadle_core.jobs import Wan


def sites_of_switches(spec: FabricSpec, cabling: Cabling) -> Mapping[str, str]:
    """Return each switch's site. With no `sites`, all are in one that has no name."""
    if not spec.sites:
        return dict.fromkeys(cabling.switches, "")
    found: dict[str, str] = {}
    for site, switches in spec.sites.items():
        if not switches:
            raise FieldError(("sites", site), "list its switches, or remove it")
        for index, name in enumerate(switches):
            if name not in cabling.switches:
                hint = suggestion(name, cabling.switches) or ": a host is in the site of its leaf"
                raise FieldError(("sites", site, index), f"no switch is named {name!r}{hint}")
            if name in found:
                raise FieldError(("sites", site, index), f"{name} is in {found[name]} already")
            found[name] = site
    for name in cabling.switches:
        if name not in found:
            raise FieldError(("sites",), f"{name} is in no site: list every switch in one")
    return found


def tiers_by_site(cabling: Cabling, site_of: Mapping[str, str]) -> Tiers:
    """Find each site's tiers from its own links alone."""
    if len(sites := dict.fromkeys(site_of.values())) == 1:
        return find_tiers(cabling)
    found = {site: _tiers_of(site, cabling, site_of) for site in sites}
    find_tiers(cabling)  # raises an error unless links join the sites too
    odd = (f"in {site}, {each.irregularity}" for site, each in found.items() if each.irregularity)
    return Tiers(
        {name: tier for each in found.values() for name, tier in each.tier.items()},
        [pod for each in found.values() for pod in each.pods],
        next(odd, None),
    )


def _tiers_of(site: str, cabling: Cabling, site_of: Mapping[str, str]) -> Tiers:
    links = [k for k in cabling.links if site == site_of[k.b.node] == site_of.get(k.a.node, site)]
    if all(link.a.node in site_of for link in links):
        raise FieldError(("sites", site), "it has no host: a site needs a leaf")
    switches = [name for name in cabling.switches if site_of[name] == site]
    return find_tiers(Cabling(switches, cabling.hosts, cabling.routers, links, [], {}))


def capacity_bps(fabric: Fabric, site: str) -> int:
    """Return the total rate of the links out of a site."""
    switches = map(fabric.switch, fabric.spec.sites[site])
    return sum(port.link.rate_bps for switch in switches for port in switch.wan_ports)


def site_numbers(fabric: Fabric, members: Iterable[Endpoint]) -> tuple[int, ...]:
    """Return `Job.sites` for these ranks."""
    sites = list(map(fabric.site_of, members)) if fabric.wan_links else []
    numbers = {site: number for number, site in enumerate(dict.fromkeys(sites))}
    return tuple(numbers[site] for site in sites) if len(numbers) > 1 else ()


def wan_from(fabric: Fabric, endpoint: Endpoint, in_site_ns: int) -> Wan:
    """Return what a rank must know of the way to other sites. It may cross each of them."""
    longest_ns = max(link.delay_ns for link in fabric.wan_links)
    round_trip_ns = (len(fabric.spec.sites) - 1) * (2 * longest_ns + in_site_ns) + in_site_ns
    return Wan(capacity_bps(fabric, fabric.site_of(endpoint)), round_trip_ns)


def check_sites(fabric: Fabric) -> None:
    """Refuse a fabric in which a site's own traffic, or one host, would span a WAN link."""
    for host, nics in fabric.hosts.items() if fabric.wan_links else ():
        if len(sites := {fabric.switches[each.switch].site for each in nics}) > 1:
            raise FieldError(("sites",), f"{host} is cabled to {' and '.join(sorted(sites))}")
    for name in sorted(fabric.plain_switches) if fabric.wan_links else ():
        raise FieldError(
            ("switches", name, "profile"), "a fabric of sites can have no plain switch"
        )
    for problem in _shortcuts(fabric):
        raise FieldError(("sites",), f"{problem}: add a link within that site")


def _shortcuts(fabric: Fabric) -> Iterator[str]:
    """Routes count hops, and not kilometres."""
    if not fabric.wan_links:
        return
    switches = fabric.switches
    anywhere = {name: [p.peer.node for p in each.fabric_ports] for name, each in switches.items()}
    local = {name: [p.peer.node for p in each.local_ports] for name, each in switches.items()}
    for border in (each for each in switches.values() if each.wan_ports):
        direct = hops_from([border.name], local)
        around = hops_from({port.peer.node for port in border.wan_ports}, anywhere)
        for leaf in (name for name in direct if switches[name].has_hosts):
            if around[leaf] + 1 <= direct[leaf]:
                yield f"from {border.name} to {leaf}, the way through another site is no longer"
