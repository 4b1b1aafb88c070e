"""Buckets as shares of the flow hash. See `p4src/tna/routing.p4`."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from treadle_controller.entries import Entry, TableEntry
from treadle_controller.prefixes import EVERYTHING
from treadle_controller.tofino.context import Context, Row
from treadle_controller.tofino.ternary import masked, row, shares

_HASH_BITS = 10
"""Each of three tiers has this many of the hash's 32."""

_shares = lru_cache(maxsize=256)(shares)


def routing(context: Context) -> Iterator[Entry]:
    """Return the next hops, and then the routes, each before those that cover it."""
    hops = context.rows["next_hops"]
    buckets = Counter(hop.keys["group"] for hop in hops)
    shift = (context.switch.tier - 1) % 3 * _HASH_BITS
    for hop in hops:
        yield from _bucket(hop.entry, buckets[hop.keys["group"]], shift)
    for route in sorted(context.rows["routes"], key=_length, reverse=True):
        yield route.entry._replace(params=tuple(p for p in route.entry.params if p[0] != "buckets"))


def _length(route: Row) -> int:
    return int(route.keys.get("destination", EVERYTHING).length)


@lru_cache(maxsize=1 << 14)
def _bucket(hop: TableEntry, buckets: int, shift: int) -> tuple[Entry, ...]:
    keys = dict(hop.match or ())
    return tuple(
        row(
            hop.table,
            {"group": keys["group"], "hash": masked(block, _HASH_BITS, shift)},
            hop.action,
            **dict(hop.params),
        )
        for bucket, owned in enumerate(_shares(buckets, _HASH_BITS))
        if bucket == keys["bucket"]
        for block in owned
    )
