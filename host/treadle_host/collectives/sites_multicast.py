"""`Job.multicast` for a job in several sites. Members in the sender's site share one multicast.

Each other member gets a copy of its own. A member could pass a message on, but then a site would be
cut off as soon as that member had left the job. Collectives and `push` do that, and can recover.
"""

from collections.abc import Sequence
from functools import partial

from treadle_host.collectives.communicator import Communicator
from treadle_host.collectives.shared_nic_multicast import SharedNicMulticaster
from treadle_host.multicast import DeliveryError, FailureReason, NicMulticaster
from treadle_host.multicast.library import MulticastCounters
from treadle_host.multicast.transport import Channel, Delivery, Message, Multicaster
from treadle_host.session import Session


class SitesMulticaster(SharedNicMulticaster):
    """Two ranks always use the same one of the two transports, so their messages stay in order."""

    def __init__(
        self, session: Session, in_site: NicMulticaster, communicator: Communicator
    ) -> None:
        super().__init__(session, in_site.settings, communicator)
        self._in_site, self._site = in_site, frozenset(communicator.placement.site)
        in_site.listen(self._loop.wake)

    @property
    def counters(self) -> MulticastCounters:
        return self._in_site.counters

    def take(self, channel: Channel) -> Message | None:
        return super().take(channel) or self._in_site.wait(partial(self._in_site.take, channel), 0)

    def _send(self, data: bytes, members: list[int], channel: Channel) -> Delivery:
        far = super()._send(data, [rank for rank in members if rank not in self._site], channel)
        near = [rank for rank in members if rank in self._site]
        return (
            _InParts(self, members, [far, self._in_site.send(data, near, channel)]) if near else far
        )

    def _set_patience(self, seconds: float) -> None:
        super()._set_patience(seconds)
        self._in_site._set_patience(seconds)


class _InParts(Delivery):
    def __init__(
        self, multicaster: Multicaster, ranks: list[int], parts: Sequence[Delivery]
    ) -> None:
        super().__init__(multicaster, ranks, None)
        self._parts = parts

    def _is_finished(self) -> bool:
        if self._failures is None and all(part.done() for part in self._parts):
            failures: dict[int, FailureReason] = {}
            for part in self._parts:
                try:
                    part.wait()
                except DeliveryError as error:
                    failures |= error.failures
            self._multicaster._settle(self, failures)
        return super()._is_finished()
