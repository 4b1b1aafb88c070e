"""A site's intent as entries of `vrfs.p4`, `acl.p4` and `routing.p4`, which both programs have."""

from collections.abc import Iterator
from functools import lru_cache

from treadle_controller.entries import Entry, Kind, Match, Table, entry
from treadle_controller.mechanisms.acl import AccessList
from treadle_controller.mechanisms.standbys import Standby
from treadle_controller.mechanisms.vrfs.destinations import (
    NOWHERE,
    SAME_ADDRESS,
    Destination,
    VrfTable,
)
from treadle_controller.mechanisms.vrfs.routes import IpPrefix
from treadle_controller.mechanisms.vrfs.sources import Sources


def _tables(version: int, kind: Kind) -> dict[str, Table]:
    fields = {"source": kind, "destination": kind, "locator": Kind.IPV4, "port": Kind.PORT}
    return {
        f"ipv{version}_sources": Table(fields, falls_back=True, follows_routes=True),
        f"ipv{version}_destinations": Table(fields, falls_back=True, follows_routes=True),
        f"ipv{version}_acl": Table(fields, follows_routes=True),
    }


SITE_TABLES = {
    **_tables(4, Kind.IPV4),
    **_tables(6, Kind.IPV6),
    "standbys": Table(
        {"destination": Kind.IPV4, "locator": Kind.IPV4, "port": Kind.PORT}, follows_routes=True
    ),
    "bond_links": Table({"destination": Kind.IPV4, "port": Kind.PORT}, follows_routes=True),
}


def vrf_table(table: VrfTable) -> list[Entry]:
    """Return a VRF's IPv4 rows, and then its IPv6 rows."""
    in_order = sorted(table.destinations.items(), key=lambda each: each[0].version)
    return [_destination(table.id, prefix, destination) for prefix, destination in in_order]


@lru_cache(maxsize=1 << 17)
def _destination(vrf: int, prefix: IpPrefix, destination: Destination) -> Entry:
    table = f"ipv{prefix.version}_destinations"
    key = {"vrf": vrf, **_key("destination", prefix)}
    if destination == NOWHERE:
        return entry(table, key, "no_destination")
    if destination == SAME_ADDRESS:
        return entry(table, key, "to_same_address")
    return entry(table, key, "to_locator", **destination._asdict())


def sources(checks: Sources) -> Iterator[Entry]:
    """Yield a port's checks of source addresses."""
    for prefix, is_admitted in checks.admitted:
        key = {"port": checks.port, **_key("source", prefix)}
        action = "admit_source" if is_admitted else "refuse_source"
        yield entry(f"ipv{prefix.version}_sources", key, action)


def access_list(rules: AccessList) -> Iterator[Entry]:
    """Yield a list's IPv4 rows, and then its IPv6 rows."""
    ranked = enumerate(reversed(rules.rows), 1)
    for priority, (version, match, action, params) in sorted(ranked, key=lambda e: e[1].version):
        key: dict[str, Match] = {"acl": rules.id, **dict(match)}
        yield entry(f"ipv{version}_acl", key, f"acl_{action}", priority, **dict(params))


def standby(item: Standby) -> Iterator[Entry]:
    """Yield the rows that divert a locator's packets."""
    key = {"destination": item.destination}
    yield entry("standbys", key, "stand_by", port=item.port, locator=item.locator)
    if item.covers_silence:
        yield entry("bond_links", key, "check_bond_link", port=item.port)


def _key(name: str, prefix: IpPrefix) -> dict[str, Match]:
    """A prefix of no length matches anything, and so is left out."""
    return {name: prefix.match} if prefix.match.length else {}
