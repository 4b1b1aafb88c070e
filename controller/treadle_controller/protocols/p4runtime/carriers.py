"""Which of a Tofino's ports have no carrier, from Stratum's gNMI.

Stratum cannot set up the packet generator, which is how the P4 would learn that by itself.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from typing import Any

import grpc

from treadle_controller.fabric.inventory import MAX_PORT
from treadle_controller.protocols.device import Device
from treadle_core.p4runtime import gnmi, gnmi_grpc

log = logging.getLogger(__name__)

_SUBSCRIPTION_S = 60
"""Then it is made afresh, since a new chassis config may have brought other interfaces."""
_DEAD = "DOWN", "LOWER_LAYER_DOWN", "NOT_PRESENT"


class Carriers:
    """One switch's ports. One whose state is unknown counts as working."""

    def __init__(self, channel: Any, device: Device) -> None:
        self._stub: Any = gnmi_grpc.gNMIStub(channel)
        self._device = device
        self._is_failing = False

    async def dead_ports(self) -> AsyncIterator[frozenset[int]]:
        """Yield the ports with no carrier, at first and at each change, for one subscription."""
        dead: set[int] = set()
        is_synced = False
        try:
            ports = await self._ports_by_interface()
            call = self._stub.Subscribe(timeout=_SUBSCRIPTION_S)
            try:
                with suppress(asyncio.InvalidStateError):  # it has ended, and reading says why
                    await call.write(_subscription(ports))
                async for response in call:
                    for name, value in _values(response.update):
                        if name in ports:
                            (dead.add if value.string_val in _DEAD else dead.discard)(ports[name])
                    if is_synced := is_synced or response.sync_response:
                        self._is_failing = False
                        yield frozenset(dead)
            finally:
                call.cancel()
        except grpc.RpcError as error:
            if not (is_synced or self._is_failing):
                self._is_failing = True
                log.warning("%s: gNMI tells of no carriers: %s", self._device.name, error.details())
        if not is_synced:
            yield frozenset()

    async def _ports_by_interface(self) -> Mapping[str, int]:
        request = gnmi.GetRequest(path=[_path("*", "ifindex")], encoding=gnmi.PROTO)
        answer = await self._stub.Get(request, timeout=_SUBSCRIPTION_S)
        values = (each for notification in answer.notification for each in _values(notification))
        ports = {name: self._device.ports.fabric(value.uint_val) for name, value in values}
        return {name: port for name, port in ports.items() if port and port <= MAX_PORT}


def _subscription(ports: Mapping[str, int]) -> gnmi.SubscribeRequest:
    wanted = [gnmi.Subscription(path=_path(n, "oper-status"), mode=gnmi.ON_CHANGE) for n in ports]
    listed = gnmi.SubscriptionList(subscription=wanted, encoding=gnmi.PROTO)
    return gnmi.SubscribeRequest(subscribe=listed)


def _path(interface: str, leaf: str) -> gnmi.Path:
    names = "interfaces", "interface", "state", leaf
    path = gnmi.Path(elem=[gnmi.PathElem(name=each) for each in names])
    path.elem[1].key["name"] = interface
    return path


def _values(notification: gnmi.Notification) -> Iterator[tuple[str, gnmi.TypedValue]]:
    """Yield each value with the name of its interface."""
    for update in notification.update:
        for step in (*notification.prefix.elem, *update.path.elem):
            if step.name == "interface":
                yield step.key["name"], update.val
