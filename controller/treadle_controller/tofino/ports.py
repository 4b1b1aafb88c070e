"""Device ports, recirculation and probes. See `p4src/tna/ports.p4` and `liveness.p4`."""

from collections.abc import Iterator

from treadle_controller.entries import Entry, Replica, default, entry, group
from treadle_controller.mechanisms.liveness import GROUP_PROBES, Probing
from treadle_controller.mechanisms.ports import PortSettings, SwitchPorts
from treadle_controller.tofino.chip import Chip, period_mask
from treadle_core.profiles import Feature
from treadle_core.wire.base import Role
from treadle_core.wire.locators import NO_VRF

PORT_LOOP = 508
PORT_HOME = 509
PORT_CPU = 510
GROUP_PIPES = 2
REPLICA_SEED = 256

_LONGEST_PERIOD_NS = 1 << 30
_ANY_SIZE = 0xFFFF


def ports(switch: SwitchPorts, chip: Chip) -> Iterator[Entry]:
    """Tell each pipeline the fabric's number for each device port, and the way back."""
    cabled = {chip.device(port.number): port for port in switch.ports}
    loops = {chip.loop(device): PORT_LOOP for device in cabled} | {chip.home: PORT_HOME}
    inner = loops | {chip.ports.cpu_port: PORT_CPU}
    every = {device: PortSettings(number) for device, number in inner.items()} | cabled

    yield from (egress_port(switch.node, device, port) for device, port in every.items())
    yield from (
        device_port(p.number, device) for device, p in every.items() if p.number != PORT_LOOP
    )
    yield from (_ingress_port(device, port, chip) for device, port in every.items())
    yield group(GROUP_PIPES, loops)
    # A host or a router with a VRF may get a standby, or be sent a trimmed packet by its locator.
    for device, port in cabled.items():
        if port.locator and port.vrf != NO_VRF:
            yield _lost_carrier(device, port.number)
            if Feature.TRIMMING in chip.profile.features:
                key = {"port": port.number}
                yield entry("port_locators", key, "restore_locator", locator=port.locator)


def _ingress_port(device: int, port: PortSettings, chip: Chip) -> Entry:
    is_host = port.role == Role.HOST
    settings = {
        "role": port.role,
        "number": port.number,
        "peer": port.peer & 0xFFFF if is_host else 0,  # larger ids cannot multicast
        "neighbour": port.peer if port.role == Role.SWITCH else 0,
    }
    if Feature.SITE in chip.profile.features:
        settings |= {"mtu": port.mtu if is_host else _ANY_SIZE, "vrf": port.vrf, "acl": port.acl}
    return entry("ingress_ports", {"port": device}, "receive", **settings)


def _lost_carrier(device: int, number: int) -> Entry:
    return entry("lost_carriers", {"port": device}, "name_lost_link", number=number)


def egress_port(node: int, device: int, port: PortSettings) -> Entry:
    """Return the entry that tells egress what a device port is."""
    settings = {key: getattr(port, key) for key in ("number", "role", "rate_mbps", "mtu")}
    return entry("egress_ports", {"port": device}, "transmit", node=node, **settings)


def device_port(number: int, device: int) -> Entry:
    """Return the entry that sends a port's packets to a device port."""
    return entry("device_ports", {"number": number}, "to_device_port", port=device)


def probing(probes: Probing, chip: Chip) -> Iterator[Entry]:
    """Recirculate a copy of each tick in the pipe of each probed port.

    Port 0 leads nowhere. It lets a switch with no neighbour answer the controller's queries.
    """
    ticks = [Replica(chip.loop(chip.device(number)), number) for number in probes.ports]
    yield group(GROUP_PROBES, [*ticks, Replica(chip.home), Replica(chip.home, REPLICA_SEED)])
    mask = period_mask(min(probes.period_ns, _LONGEST_PERIOD_NS))
    yield default("probing", "send_probes", period_mask=mask)
    quiet_probes = min(probes.loss_period // (mask + 1), 2**32 - 1)
    yield default("loss_reporting", "report_losses", period=quiet_probes)
    yield from (_lost_carrier(chip.device(number), number) for number in probes.ports)
