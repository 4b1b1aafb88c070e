"""Device ports, loops and probes. See `p4src/tna/ports.p4` and `liveness.p4`."""

from collections.abc import Iterator

from treadle_controller.entries import Entry, Replica, default, entry, group
from treadle_controller.fabric.inventory import MAX_PORT
from treadle_controller.mechanisms.liveness import GROUP_PROBES
from treadle_controller.tofino.context import Context, period_mask
from treadle_core.wire.base import ETHERNET, Role
from treadle_core.wire.liveness import ETHERTYPE_EVENT, EVENT, EventKind

PORT_LOOP = 508
PORT_HOME = 509
PORT_CPU = 510
GROUP_PIPES = 2
REPLICA_SEED = 256

_LONGEST_PERIOD_NS = 1 << 30


def ports(context: Context) -> Iterator[Entry]:
    """Tell each pipeline the fabric's number for each device port, and the way back."""
    cabled = [context.device(port.number) for port in context.switch.ports]
    loops = {context.loop(device): PORT_LOOP for device in cabled} | {context.home: PORT_HOME}
    inner = loops | {context.ports.cpu_port: PORT_CPU}

    for device, number in inner.items():
        key, nobody = {"port": device}, {"role": Role.NONE, "number": number}
        yield entry("ingress_ports", key, "receive", **nobody, peer=0, neighbour=0)
        yield entry(
            "egress_ports", key, "transmit", **nobody, rate_mbps=0, mtu=0, node=context.switch.id
        )
        if number != PORT_LOOP:
            yield device_port(number, device)
    for row in context.rows["egress_ports"]:
        if (number := row.keys["port"]) <= MAX_PORT:
            key = {"port": context.device(number)}
            yield entry("egress_ports", key, "transmit", number=number, **row.params)
            yield device_port(number, context.device(number))
    for row in context.rows["ingress_ports"]:
        if (number := row.keys["port"]) <= MAX_PORT:
            role, peer = row.params["role"], row.params["peer"]
            yield entry(
                "ingress_ports",
                {"port": context.device(number)},
                "receive",
                role=role,
                number=number,
                peer=peer & 0xFFFF if role == Role.HOST else 0,  # larger ids cannot multicast
                neighbour=peer if role == Role.SWITCH else 0,
            )
    yield group(GROUP_PIPES, loops)


def device_port(number: int, device: int) -> Entry:
    """Return the entry that sends a port's packets to a device port."""
    return entry("device_ports", {"number": number}, "to_device_port", port=device)


def liveness(context: Context) -> Iterator[Entry]:
    """Have each tick go round the loop of each probed port's pipe.

    Port 0 leads nowhere. It lets a switch with no neighbour answer the controller's queries.
    """
    for row in context.rows["probing"]:
        probed = [n for n in range(MAX_PORT + 1) if row.params["ports"] >> n & 1]
        ticks = [Replica(context.loop(context.device(number)), number) for number in probed]
        yield group(
            GROUP_PROBES, [*ticks, Replica(context.home), Replica(context.home, REPLICA_SEED)]
        )
        mask = period_mask(min(context.state.probe_period_ns, _LONGEST_PERIOD_NS))
        yield default("probing", "send_probes", period_mask=mask)


def read_port_news(frame: bytes) -> tuple[int, bool] | None:
    """Return the port that a packet from a Tofino tells of, if any, and whether it is silent."""
    if frame[12:14] != ETHERTYPE_EVENT.to_bytes(2) or len(frame) < ETHERNET.size + EVENT.size:
        return None
    event = EVENT.unpack(frame, ETHERNET.size)
    if event["kind"] not in (EventKind.PORT_DOWN, EventKind.PORT_UP) or event["port"] > MAX_PORT:
        return None
    return event["port"], event["kind"] == EventKind.PORT_DOWN
