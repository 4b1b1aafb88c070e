"""Reliable sparse multicast. docs/multicast.md describes it, and `c/multicast.h` is its engine."""

from treadle_host.multicast.errors import DeliveryError, Fate, MulticastTimeoutError
from treadle_host.multicast.library import Counters, Form
from treadle_host.multicast.transport import (
    Channel,
    Delivery,
    Message,
    Multicaster,
    MulticastSettings,
)

__all__ = [
    "Channel",
    "Counters",
    "Delivery",
    "DeliveryError",
    "Fate",
    "Form",
    "Message",
    "MulticastSettings",
    "MulticastTimeoutError",
    "Multicaster",
]
