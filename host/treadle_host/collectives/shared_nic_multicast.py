"""`Job.multicast` for a job whose ranks share NICs. Each member gets a copy of its own.

A switch delivers to a NIC, and counts one acknowledgement for it. A leader could pass a message on,
but then a rank would be cut off as soon as its leader had left the job.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from treadle_core.errors import TreadleError
from treadle_core.jobs import Departure
from treadle_host.collectives import mail
from treadle_host.collectives.communicator import Communicator
from treadle_host.collectives.point_to_point import PointToPoint, with_tag
from treadle_host.collectives.runner import Task, Work
from treadle_host.multicast import FailureReason, MulticastSettings
from treadle_host.multicast.library import MulticastCounters
from treadle_host.multicast.transport import Channel, Delivery, Message, Multicaster
from treadle_host.session import Session

_Result = TypeVar("_Result")
_CALL = "multicast"


class SharedNicMulticaster(Multicaster):
    """Sends as `Job.send` does, apart from the user's own messages, with the channel as its tag."""

    def __init__(
        self, session: Session, settings: MulticastSettings | None, communicator: Communicator
    ) -> None:
        super().__init__(session, settings)
        self._communicator, self._runner = communicator, communicator.runner
        self._loop, self._patience_s = communicator.loop, self.settings.patience_s
        channels = mail.Channel.MULTICASTS, mail.Channel.MULTICAST_CREDITS
        self._messages = PointToPoint(
            communicator.placement, self._loop, communicator.mail, *channels
        )
        communicator.mail.open()  # a member answers from the moment that it has joined
        self._runner.polls.append(self._messages.poll)
        self._runner.listeners.append(self._loop.notify)
        self._loop.wake()

    @property
    def counters(self) -> MulticastCounters:
        return MulticastCounters._make(0 for _ in MulticastCounters._fields)

    def now_ns(self) -> int:
        return self._loop.now_ns()

    def listen(self, listener: Callable[[], None]) -> Callable[[], None]:
        self._runner.listeners.append(listener)
        return lambda: self._runner.listeners.remove(listener)

    def take(self, channel: Channel) -> Message | None:
        received = self._messages.take(None, channel)
        return received and Message(received.source, received.array.tobytes())

    def wait(self, ready: Callable[[], _Result], timeout_s: float | None) -> _Result:
        def check() -> _Result:
            if not (result := ready()):
                self._runner.check_open()
            return result

        return self._loop.wait(check, timeout_s)

    @property
    def _departures(self) -> Sequence[Departure]:
        return self._runner.departures

    def _send(self, data: bytes, members: list[int], channel: Channel) -> Delivery:
        delivery, message = (
            Delivery(self, members, None),
            with_tag(np.frombuffer(data, np.uint8), channel),
        )
        copies = {rank: self._send_copy(message, rank, len(data)) for rank in members}

        def on_copy_ended(_: object = None) -> None:
            if all(each.done() for each in copies.values()) and not delivery._is_finished():
                failed = [rank for rank, each in copies.items() if each.error]
                self._settle(delivery, {rank: self._why_failed(rank) for rank in failed})
                self._loop.notify()

        for each in copies.values():
            each.add_done_callback(on_copy_ended)
        on_copy_ended()
        return delivery

    def _send_copy(self, message: bytearray, rank: int, size_bytes: int) -> Work[None]:
        def finish(_: None) -> None:
            self._communicator.count_message(_CALL, rank, size_bytes)

        steps, progress = self._messages.send(message, rank), self._messages.progress
        task = Task(_CALL, steps, self._patience_s, progress, finish, fails_at_any_death=False)
        return self._runner.start(task)

    def _why_failed(self, rank: int) -> FailureReason:
        for each in self._departures:
            if each.rank == rank:
                return FailureReason.DIED if each.is_death else FailureReason.LEFT
        return FailureReason.UNREACHABLE

    def _set_patience(self, seconds: float) -> None:
        self._patience_s = seconds

    def _leave(self, *, flush: bool) -> list[Delivery]:
        for work in self._runner.unfinished(_CALL) if flush else ():
            with suppress(TreadleError):  # its `Delivery` has the outcome
                work.wait()
        return []
