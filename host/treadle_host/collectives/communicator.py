"""Puts a rank's transports together, chooses each call's path, and starts its steps."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import TypeVar

import numpy as np

from treadle_core.errors import TreadleError
from treadle_host.aggregation import DEFAULT_TIMEOUT_S, Aggregator, Compression, MismatchError
from treadle_host.aggregation.aggregator import grant_of
from treadle_host.aggregation.calls import Call
from treadle_host.aggregation.errors import StillRunningError
from treadle_host.collectives.across_sites import TransfersAcrossSites
from treadle_host.collectives.agreement import NOTHING, Agreement, AgreementAcrossSites
from treadle_host.collectives.arrays import Array
from treadle_host.collectives.mail import OPENINGS, Channel, Mail
from treadle_host.collectives.point_to_point import PointToPoint, Received, sends_to
from treadle_host.collectives.reductions import Summands
from treadle_host.collectives.report import Path, Report
from treadle_host.collectives.runner import Runner, Steps, Task, Work
from treadle_host.collectives.transfers import Transfers
from treadle_host.departures import lost_rank_error
from treadle_host.multicast import Multicaster
from treadle_host.multicast.engine import why_unavailable
from treadle_host.placement import Placement
from treadle_host.session import Session
from treadle_host.waits import Needs, Waits

_Moved = TypeVar("_Moved")
_Result = TypeVar("_Result")


class Communicator:
    """One rank's side of its job's collectives. Only a NIC's leader has the two engines.

    Each call takes `finish`, which makes its result, and `size_bytes`, for the report.
    """

    def __init__(
        self,
        session: Session,
        aggregator: Aggregator | None,
        multicaster: Multicaster | None,
        waits: Waits,
    ) -> None:
        self._session, self._aggregator, self._waits = session, aggregator, waits
        self.placement = Placement(session.membership)
        self.report = Report()
        self.failure: BaseException | None = None
        """What ended a collective midway. The ranks are then out of step, and none can follow."""
        self.loop = session.open_loop()
        self.mail = Mail(session, self.loop, self.placement, waits)
        self.transfers: Transfers
        parts = self.placement, self.loop, self.mail, aggregator
        if self.placement.spans_sites:
            self.transfers = TransfersAcrossSites(self.placement, self.mail, multicaster)
            self._agreement: Agreement = AgreementAcrossSites(
                *parts, self.transfers, self._path_to_all
            )
        else:
            self.transfers = Transfers(self.placement, self.mail, multicaster)
            self._agreement = Agreement(*parts)
        self._point_to_point = PointToPoint(
            self.placement, self.loop, self.mail, Channel.POINT_TO_POINT, Channel.CREDITS
        )
        self.runner = Runner(session, self.loop, [self.mail.poll, self._point_to_point.poll], waits)
        if aggregator and multicaster:
            aggregator.listen(self._wake_for_collectives)
            multicaster.listen(self._wake_for_collectives)
        if self.placement.sums_in_stages:
            session.progress = lambda: self._agreement.stopwatch.read(self.loop.now_ns())

    def sum(
        self,
        call: Call,
        summands: Summands,
        compression: Compression | None,
        finish: Callable[[Array], _Result],
        timeout_s: float,
        size_bytes: int,
    ) -> Work[_Result]:
        """Start a reduction that the switches can do."""
        if self._aggregator:
            self._aggregator.warn_of_fallback()
        steps = self._agreement.sum(call, summands, compression, timeout_s)
        return self._start(call, self._path_of_sums(), steps, finish, timeout_s, size_bytes)

    def barrier(self, timeout_s: float) -> Work[None]:
        """Start a collective that is only the agreement."""
        call = Call("barrier")
        steps = self._agreement.sum(call, NOTHING, None, timeout_s)
        return self._start(call, self._path_of_sums(), steps, lambda _: None, timeout_s, 0)

    def to_all(
        self,
        call: Call,
        steps_for: Callable[[Path], Steps[_Moved]],
        finish: Callable[[_Moved], _Result],
        timeout_s: float,
        size_bytes: int,
    ) -> Work[_Result]:
        """Start a collective that gives all ranks the same data: by multicast, if there is one."""
        self.mail.check_allowed()
        path = self._path_to_all()
        call = call._replace(details=(call.details, path))  # a deployment may be changing it
        steps = self._agree_and_move(call, path, steps_for(path), None, timeout_s)
        return self._start(call, path, steps, finish, timeout_s, size_bytes)

    def to_each(
        self,
        call: Call,
        moves: Steps[_Moved],
        finish: Callable[[_Moved], _Result],
        timeout_s: float,
        size_bytes: int,
        balance: int | None = None,
    ) -> Work[_Result]:
        """Start a collective that goes by unicast. All ranks' `balance` must add up to 0."""
        self.mail.check_allowed()
        path = self._between_nics("unicast")
        steps = self._agree_and_move(call, path, moves, balance, timeout_s)
        return self._start(call, path, steps, finish, timeout_s, size_bytes)

    def send(self, message: bytearray, rank: int, timeout_s: float, size_bytes: int) -> Work[None]:
        """Start a `send`."""

        def finish(_: None) -> None:
            self.count_message("send", rank, size_bytes)

        self.mail.check_allowed()
        steps = self._point_to_point.send(message, rank)
        self._waits.count(sends_to(rank))
        need = self._waits.need(f"send to rank {rank}", OPENINGS, 1, [rank])
        return self._start_message("send", steps, finish, timeout_s, lambda: [need])

    def recv(self, source: int | None, tag: int, timeout_s: float) -> Work[Received]:
        """Start a `recv`."""

        def finish(received: Received) -> Received:
            self.count_message("recv", received.source, received.array.nbytes)
            return received

        self.mail.check_allowed()
        steps = self._point_to_point.recv(source, tag)
        needs = partial(self._point_to_point.needs_of_recv, source, tag, self._waits)
        return self._start_message("recv", steps, finish, timeout_s, needs)

    def count_message(self, call: str, rank: int, size_bytes: int) -> None:
        """Add a message to or from one rank to the report."""
        path: Path = "local" if rank in self.placement.neighbours else "unicast"
        self.report.add(call, path, size_bytes, is_far=self.placement.is_far(rank))

    def close(self, *, flush: bool) -> None:
        """Fail the calls that have not ended. With `flush`, first let the sends finish."""
        try:
            for work in self.runner.unfinished("send") if flush else ():
                with suppress(TreadleError):  # it is for whoever waits for that send
                    work.wait()
        finally:
            self.runner.close()
        self.mail.close()

    def _start_message(
        self,
        name: str,
        steps: Steps[_Result],
        finish: Callable[[_Result], _Result],
        timeout_s: float,
        needs: Callable[[], Needs],
    ) -> Work[_Result]:
        """A job goes on after a message's timeout, so a short one may be a way to poll."""
        task = Task(name, steps, timeout_s, self._point_to_point.progress, finish, needs=needs)
        task.may_time_out = isinstance(timeout_s, Real) and timeout_s < DEFAULT_TIMEOUT_S
        return self.runner.start(task)

    def _agree_and_move(
        self, call: Call, path: Path, moves: Steps[_Moved], balance: int | None, timeout_s: float
    ) -> Steps[_Moved]:
        if path == "unicast":
            self.mail.open()  # before the agreement, so that no data comes too early
        summands = NOTHING
        if balance is not None:
            summands = Summands(np.array([balance % 2**32], np.uint32).view(np.int32))
        if (yield from self._agreement.sum(call, summands, None, timeout_s)).any():
            raise MismatchError(
                f"in {call.collective}, some rank expects another size or type than it is sent"
            )
        return (yield from moves)

    def _start(
        self,
        call: Call,
        path: Path,
        steps: Steps[_Moved],
        finish: Callable[[_Moved], _Result],
        timeout_s: float,
        size_bytes: int,
    ) -> Work[_Result]:
        def count_and_finish(moved: _Moved) -> _Result:
            self.report.add(call.collective, path, size_bytes, is_far=self.placement.spans_sites)
            return finish(moved)

        steps = self._in_step(call, steps)
        task = Task(call.collective, steps, timeout_s, self.transfers.progress, count_and_finish)
        return self.runner.start(task, is_collective=True)

    def _in_step(self, call: Call, steps: Steps[_Moved]) -> Steps[_Moved]:
        """Run a collective, unless an earlier one has left the ranks out of step."""
        if self.failure:
            job, departures = self._session.membership.job, self._session.membership.departures
            lost = lost_rank_error(job.name, call.collective, departures, range(len(job.members)))
            raise lost or TreadleError(f"this rank must join its job again, because {self.failure}")
        try:
            moved = yield from self.transfers.sharing_failures(steps)
            yield from self.mail.flush()
        except MismatchError:
            yield from self.mail.flush()  # or this process might end before its followers knew why
            raise
        except StillRunningError:
            raise
        except Exception as error:
            self.failure = error
            raise
        return moved

    def _wake_for_collectives(self) -> None:
        if self.runner.has_collectives:
            self.loop.wake()

    def _between_nics(self, path: Path) -> Path:
        return path if len(self.placement.leaders) > 1 or self.placement.spans_sites else "local"

    def _path_to_all(self) -> Path:
        can_multicast = not why_unavailable(self._session.membership)
        return self._between_nics("multicast" if can_multicast else "unicast")

    def _path_of_sums(self) -> Path:
        on_hosts = grant_of(self._session.membership).fallback
        return self._between_nics("aggregation on hosts" if on_hosts else "aggregation")
