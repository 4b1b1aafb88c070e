"""Seeded entries and packets for the small programs, to be given to both switches."""

import random
from dataclasses import dataclass, field

import finsy

from tests.switch.support import INSERT, answer, entry, program, request

QUEUES = 3


@dataclass
class Scenario:
    packets: list
    entries: list = field(default_factory=list)


def awkward(rng, bits):
    """A number that is likely to carry, overflow, or equal the last one."""
    edge = rng.choice([0, 1 << bits - 1, 1 << rng.randrange(bits), 1 << min(64, bits)])
    near = (edge + rng.randint(-2, 2)) % (1 << bits)
    return near if rng.random() < 0.6 else rng.getrandbits(bits)


def arithmetic(rng):
    packets = []
    for kind, bits in enumerate((7, 32, 64, 65, 128, 200)):
        for op in range(12):
            for _ in range(14):
                value = rng.getrandbits(3)
                for _ in range(6):
                    value = value << bits | awkward(rng, bits)
                size = (3 + 6 * bits + 7) // 8 + 1
                spare = 8 * size - 3 - 6 * bits
                operands = (value << spare | rng.getrandbits(spare)).to_bytes(size, "big")
                shift = rng.choice([0, 1, 63, 64, 65, bits - 1, bits, 255, rng.randrange(bits)])
                packets.append((2, bytes([kind, op, shift]) + operands))
    for _ in range(30):
        lanes = b"".join(awkward(rng, 32).to_bytes(4, "big") for _ in range(64))
        packets.append((2, bytes([6, 0, rng.getrandbits(1)]) + lanes))
        packets.append((2, bytes([7, rng.randrange(5), 0]) + rng.randbytes(8)))
    return Scenario(packets)


def parsing(rng):
    packets = []
    for _ in range(1500):
        head = bytes([rng.getrandbits(8), rng.randrange(16)])
        checksum = (int.from_bytes(head, "big") ^ 0xFFFF ^ rng.getrandbits(1)).to_bytes(2, "big")
        frame = head + checksum + rng.randbytes(27)
        # A select that looks ahead past the end reads BMv2's heap, so those shapes stay whole.
        cut = rng.randint(1, 20) if head[0] >> 5 not in (1, 2) and rng.random() < 0.3 else None
        packets.append((rng.randrange(400), frame[:cut]))
    return Scenario(packets)


def replication(rng):
    entries = [
        finsy.P4MulticastGroupEntry(1, replicas=[(3, 9), (1, 5), (2, 5), (3, 7)]),
        finsy.P4MulticastGroupEntry(2, replicas=[]),
        finsy.P4CloneSessionEntry(1, replicas=[(4, 0)]),
        finsy.P4CloneSessionEntry(2, replicas=[(2, 3), (5, 4)]),
        finsy.P4CloneSessionEntry(3, replicas=[(6, 1), (6, 2)]),
    ]
    packets = []
    for _ in range(900):
        flags = rng.getrandbits(8) & (rng.getrandbits(8) | 0xF0)
        group = rng.choice([0, 0, 0, 1, 1, 2, 3])
        head = bytes([flags, group << 6 | rng.getrandbits(6)])
        packets.append((rng.randrange(1, 9), head + rng.randbytes(rng.randint(3, 30))))
    return Scenario(packets, entries)


def entities(rng):
    """Keys come from small pools, so that entries overlap and packets hit them."""
    tags, shorts = range(3), [rng.getrandbits(12) for _ in range(12)]
    words = [rng.getrandbits(32) >> rng.choice([0, 9, 20]) for _ in range(24)]
    wides = [rng.getrandbits(128) >> rng.choice([0, 70]) for _ in range(12)]

    def prefix(pool, bits):
        length = rng.randint(1, bits)
        return rng.choice(pool) >> bits - length << bits - length, length

    def masked(pool, bits):
        mask = rng.getrandbits(bits) & rng.getrandbits(bits) | 1 if rng.random() < 0.5 else 0xFF
        return rng.choice(pool) & mask, mask

    def span(pool):
        return tuple(sorted(rng.choices(pool, k=2)))

    def some(**match):
        return {name: value for name, value in match.items() if rng.random() < 0.8}

    tables = {
        "exact_table": lambda: {"a": rng.choice(shorts), "c": rng.choice(wides)},
        "prefix_table": lambda: {"tag": rng.choice(tags), "b": prefix(words, 32)},
        "wide_prefix_table": lambda: {"c": prefix(wides, 128)},
        "ternary_table": lambda: {
            "b": masked(words, 32),
            **some(tag=rng.choice(tags), c=masked(wides, 128)),
        },
        "range_table": lambda: {"a": span(shorts), **some(tag=masked(tags, 4), c=span(wides))},
    }
    entries = []
    for table, make in tables.items():
        keys = {repr(match): match for match in (make() for _ in range(70))}
        for index, match in enumerate(keys.values()):
            if "tag" in match and table == "range_table":
                match["tag"] = tuple(part & 0xF for part in match["tag"])
            priority = rng.randint(1, 20) if table in ("ternary_table", "range_table") else 0
            entries.append(entry(table, 100 + index, priority, **match))
    for a in shorts[:6]:
        weighted = [(rng.randint(1, 2), answer(10 * a + n)) for n in range(rng.randint(1, 4))]
        action = finsy.P4IndirectAction(weighted)
        entries.append(entry("selector_table", action, a=a))

    def blurred(pool, bits):
        return rng.choice(pool) ^ (1 << rng.randrange(bits) if rng.random() < 0.4 else 0)

    ops = ("exact", "prefix", "wide_prefix", "ternary", "range", "constant", "selector")
    frames = [
        request(op, rng.randrange(4), blurred(shorts, 12), blurred(words, 32), blurred(wides, 128))
        for op in ops
        for _ in range(200)
    ]
    return Scenario([(2, frame) for frame in frames], entries)


SCENARIOS = {each.__name__: each for each in (arithmetic, parsing, replication, entities)}


def prepare(name, seed):
    """Return a scenario's updates and packets."""
    scenario = SCENARIOS[name](random.Random(seed))
    return program(name).updates(INSERT, *scenario.entries), scenario.packets


def embedded_answers(name, updates, packets):
    switch = program(name).start(priority_queues=QUEUES)
    switch.write(updates)
    return [sorted(switch.process(port, frame)) for port, frame in packets]
