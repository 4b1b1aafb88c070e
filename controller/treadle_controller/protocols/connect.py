"""Opens a connection in a switch's own protocol."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple

from treadle_controller.fabric.inventory import P4RUNTIME_PORT, ProtocolName
from treadle_controller.protocols.connection import Connection
from treadle_controller.protocols.device import Device
from treadle_core.bfruntime.constants import DEFAULT_PORT as BFRUNTIME_PORT
from treadle_core.errors import TreadleError


class Driver(NamedTuple):
    """A protocol's class of connection, its usual TCP port, and the optional extra that it needs.

    The class is in `connection.py` of the protocol's folder, and is loaded when first used.
    """

    class_name: str
    port: int
    extra: str | None = None


DRIVERS: dict[ProtocolName, Driver] = {
    "p4runtime": Driver("P4RuntimeConnection", P4RUNTIME_PORT),
    "bfruntime": Driver("BfRuntimeConnection", BFRUNTIME_PORT),
    "openflow": Driver("OpenFlowConnection", 6653, extra="openflow"),
}


def connect(device: Device) -> Connection:
    """Return a connection to a switch. Nothing is sent until it is used."""
    if device.protocol == "p4runtime" and device.is_tofino:
        from treadle_controller.protocols.p4runtime.stratum import StratumConnection

        return StratumConnection(device)
    return connector(device.protocol)(device)


def connector(protocol: ProtocolName) -> Callable[[Device], Connection]:
    """Return what makes a protocol's connections, or raise an error that says what to install."""
    driver = DRIVERS[protocol]
    try:
        kind: type[Connection] = resolve_name(
            f"{__package__}.{protocol}.connection:{driver.class_name}"
        )
    except ModuleNotFoundError as error:
        if not driver.extra:
            raise
        raise TreadleError(
            f"{protocol} needs {error.name}: pip install 'treadle[{driver.extra}]'"
        ) from None
    return kind
