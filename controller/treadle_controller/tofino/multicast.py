"""A switch's place as ternary entries. See `p4src/tna/multicast.p4`."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from treadle_controller.entries import (
    Entry,
    Masked,
    Match,
    MulticastGroup,
    TableEntry,
    default,
    entry,
)
from treadle_controller.tofino.context import Context
from treadle_controller.tofino.ternary import blocks, masked, row
from treadle_core.profiles import Feature
from treadle_core.wire import multicast as wire

NOTE_ELSEWHERE = 0x80000000

_ALL = 0xFFFFFFFF
_ID_MASK, _PORT_MASK = 0xFFFF, 0x1FF
_ENTROPY_BITS = 10


def multicast(context: Context) -> Iterator[Entry]:
    """Return the switch's place, its groups and its jobs."""
    if Feature.MULTICAST not in context.state.profile.features:
        return
    for place in context.rows["multicast_place"]:
        yield from _ports(context)
        hosts = context.rows["multicast_arrivals"] if place.params["tier"] == 1 else []
        slots = tuple((each.params["number"], context.device(each.keys["port"])) for each in hosts)
        yield from _members(place.entry, slots)
        yield from _uplinks(context, place.params)
        yield from _downlinks(context)
        yield default("multicast_place", "multicast_locate", tier=place.params["tier"])
        for job in context.rows["multicast_jobs"]:
            mask = (1 << job.params["window_bits"]) - 1
            yield entry("multicast_jobs", job.keys, job.entry.action, round_mask=mask, **job.params)


def _ports(context: Context) -> Iterator[Entry]:
    for table in ("multicast_arrivals", "multicast_departures"):
        for each in context.rows[table]:
            key = {"port": context.device(each.keys["port"])}
            yield entry(table, key, each.entry.action, child=1 << each.params["number"])


@lru_cache(maxsize=256)
def _members(place: TableEntry, slots: tuple[tuple[int, int], ...]) -> tuple[Entry, ...]:
    """`slots` holds each host's child number and device port."""
    params = dict(place.params)
    ids = list(_ids(params["first"], params["child_bits"], params["child_count"]))
    entries = list(_blocks(params))
    for match, priority, child in ids:
        action, given = ("under", {"child": child}) if child else ("elsewhere", {})
        entries.append(
            row("multicast_sources", {"id": match}, f"multicast_source_{action}", priority, **given)
        )
    for index in range(wire.MULTICAST_MAX_LIST):
        table, action = f"multicast_list_{index}", f"multicast_member_{index}"
        for match, priority, child in ids:
            notes = 0 if child else NOTE_ELSEWHERE
            entries.append(row(table, {"id": match}, action, priority, child=child, notes=notes))
        for slot, device in slots:
            own = Masked(params["first"] + slot + 1, _ID_MASK)
            key = {"id": own, "port": Masked(device, _PORT_MASK)}
            entries.append(row(table, key, action, 3, child=1 << slot, notes=1 << index))
    return tuple(entries)


def _ids(first: int, child_bits: int, count: int) -> Iterator[tuple[Masked, int, int]]:
    """Yield a match, its priority, and its child as a set, which may be empty.

    Ids count from 1, so a child has an aligned block without its first id, and with the next.
    """
    size = 1 << child_bits
    if child_bits:
        yield Masked(first, _ID_MASK), 2, 0
    for child in range(count):
        start = first + child * size
        if child_bits:
            yield masked(range(start, start + size), 16), 1, 1 << child
        if start + size <= _ID_MASK:
            yield Masked(start + size, _ID_MASK), 2, 1 << child


def _blocks(place: Mapping[str, int]) -> Iterator[Entry]:
    """A block takes in this switch if each mask above it has its bit, and perhaps others."""
    tier = place["tier"]
    own = dict(list({"pods": 1 << place["pod"], "leaves": 1 << place["leaf"]}.items())[: 3 - tier])
    action = f"multicast_take_{('slots', 'leaves', 'pods')[tier - 1]}"
    windows: dict[str, Match] = {"pod_window": 0, "leaf_window": 0, "slot_window": 0}
    alone = {name: Masked(bit, _ALL) for name, bit in own.items()}
    yield row("multicast_blocks", {**windows, **alone}, action, 2, notes=0)
    if among := {name: Masked(bit, bit) for name, bit in own.items()}:
        yield row("multicast_blocks", {**windows, **among}, action, 1, notes=NOTE_ELSEWHERE)


def _uplinks(context: Context, place: Mapping[str, int]) -> Iterator[Entry]:
    """Give each bucket the entropies that the v1model program's multiplication gives it."""
    buckets, shift = place["buckets"], 0 if place["tier"] == 1 else _ENTROPY_BITS
    for uplink in context.rows["multicast_uplinks"]:
        if (bucket := uplink.keys["bucket"]) < buckets:
            start, end = (-(-(each << _ENTROPY_BITS) // buckets) for each in (bucket, bucket + 1))
            for block in blocks(start, end - 1):
                key = {"entropy": masked(block, _ENTROPY_BITS, shift)}
                yield row("multicast_uplinks", key, uplink.entry.action, **uplink.params)


def _downlinks(context: Context) -> Iterator[Entry]:
    """Match each port or group to the sets of children within it. The smallest wins."""
    child_at = {r.params["port"]: r.keys["child"] for r in context.rows["multicast_downlinks"]}
    covers: dict[int, Entry] = {}

    def cover(ports: list[int], action: str, **params: int) -> None:
        within = sum(1 << child_at[port] for port in ports if port in child_at)
        key = {"children": Masked(0, _ALL ^ within)}
        priority = _ALL.bit_count() + 1 - within.bit_count()
        covers.setdefault(within, row("multicast_downlinks", key, action, priority, **params))

    for port in child_at:
        cover([port], "multicast_descend", port=port)
    for item in context.planned:
        if isinstance(item, MulticastGroup) and item.id >= wire.MULTICAST_RUN_GROUPS:
            yield context.on_device_ports(item)
            cover([replica.port for replica in item.replicas], "multicast_copy", group=item.id)
    yield from covers.values()
