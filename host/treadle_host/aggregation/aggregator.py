"""One rank's all-reduces: passes requests and epochs to the C engine, and collects the outcomes.

An epoch is the version number of the job's members and aggregation trees. When the controller
starts a new one, the engine repeats the running all-reduce on the new trees.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from ipaddress import IPv4Address
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treadle_core.errors import TreadleError
from treadle_core.jobs import Departure, Membership, Progress
from treadle_core.wire.aggregation import SPARSE_STRIPES, AggregationGrant
from treadle_host.aggregation.calls import Op
from treadle_host.aggregation.errors import (
    FallbackWarning,
    MismatchError,
    StillRunningError,
    mismatch_error,
    timeout_error,
)
from treadle_host.aggregation.library import library
from treadle_host.aggregation.numbers import Compression
from treadle_host.aggregation.request import Request
from treadle_host.aggregation.stopwatch import Stopwatch
from treadle_host.departures import RankLostError, lost_rank_error
from treadle_host.interfaces import FrameFilter, Match
from treadle_host.placement import Placement
from treadle_host.session import EngineSession

DEFAULT_TIMEOUT_S = 60.0
_JOB_AT, _STRIPE_AT = 16, 28  # in a frame


class AggregationCounters(NamedTuple):
    """One rank's totals. Bytes are those of whole frames, without Ethernet's checksum."""

    sent_bytes: int
    received_bytes: int
    blocks: int
    skipped_blocks: int
    """Blocks that were not sent, because they were all zero or were pruned."""
    queries: int
    resends: int
    restarts: int
    """How often a running all-reduce started again because of a new epoch."""


class AllReduce:
    """An all-reduce that has started."""

    def __init__(self, aggregator: "Aggregator", request: Request) -> None:
        self._aggregator = aggregator
        self.request = request
        self.ended_ns: int | None = None
        """When it ended, on the driver's clock."""
        self.error: TreadleError | None = None

    def wait(self) -> NDArray[Any]:
        """Return the result."""
        self._aggregator.wait_for(self)
        if isinstance(self.error, MismatchError):
            raise self.error.as_seen_by(self.request.call)
        if self.error:
            raise self.error
        return self.request.output


class Aggregator:
    """Runs one all-reduce at a time. The ranks' calls pair up in the order in which they come.

    The engine's ranks are the job's NICs. So where ranks share a NIC, only its leader's takes part.
    """

    def __init__(self, session: EngineSession) -> None:
        self._ffi, self._c = library()
        self._session = session
        self._engine = self._ffi.gc(self._c.aggregation_new(), self._c.aggregation_free)
        self._placement = Placement(session.membership)
        address = int(self._ffi.cast("uintptr_t", self._engine))
        self._driver = session.open_driver(address, frames_of(session.membership, sparse=False))
        self._membership: Membership | None = None
        self._job_name = session.membership.job.name
        self._departures: tuple[Departure, ...] = ()
        self._running: AllReduce | None = None
        self._failure: TreadleError | None = None
        self._warned_of: str | None = None
        self._stopwatch = Stopwatch()
        self.was_started_directly = False
        """Whether `start` has been called, which takes a turn that `Job.start` does not count."""
        if self._placement.is_leader:
            session.listen(self._on_membership)
            self._on_membership(session.membership)
        self._driver.listen(self._on_news)

    @property
    def grant(self) -> AggregationGrant:
        """The job's slots and stripes or, in `fallback`, why it has none."""
        return grant_of(self._session.membership)

    @property
    def counters(self) -> AggregationCounters:
        """What this rank has sent and received so far."""
        with self._driver.locked():
            counters = self._c.aggregation_counters(self._engine)
            return AggregationCounters(
                *(getattr(counters, name) for name in AggregationCounters._fields)
            )

    @property
    def has_timed_out(self) -> bool:
        """Whether an all-reduce made no progress for its whole timeout."""
        return isinstance(self._failure, TimeoutError)

    def progress(self) -> Progress:
        """Return how long this rank's all-reduces have taken so far. Any thread may call it."""
        return self._stopwatch.read(self._driver.now_ns())

    def start(
        self,
        array: ArrayLike,
        op: Op = "sum",
        *,
        compression: Compression | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
        copy: bool = True,
    ) -> AllReduce:
        """Start a sum or a mean of floats or int32s, and return without waiting for it.

        With `copy=False`, the caller must leave `array` as it is until `wait` returns.
        """
        if self._placement.sums_in_stages:
            raise TreadleError(
                "this job's ranks share NICs or span sites: use job.start.all_reduce"
            )
        world_size = len(self._session.membership.job.members)
        request = Request(array, op, compression, timeout, world_size, copy=copy)
        self.warn_of_fallback()
        self.was_started_directly = True
        return self.submit(request)

    def submit(self, request: Request) -> AllReduce:
        """Start an all-reduce among the job's NICs."""
        started = AllReduce(self, request)
        if len(self._placement.leaders) == 1:
            np.copyto(started.request.output, started.request.input)
            started.ended_ns = self._driver.now_ns()
            return started
        with self._driver.locked():
            self._collect()
            if self._running:
                raise StillRunningError("an all-reduce is still running: wait for it first")
            if lost := self._lost_rank_error(request, self._departures):
                raise lost
            if self._failure:
                raise TreadleError(f"this rank must join its job again, because {self._failure}")
            self._running = started
            if not self._c.aggregation_start(self._engine, started.request.struct):
                self._running = None
                raise MemoryError
            self._stopwatch.start(self._driver.now_ns())
        return started

    def wait_for(self, started: AllReduce) -> None:
        """Wait until `started` has ended. If the wait is cut short, abandon it."""

        def has_ended() -> bool:
            self._collect()
            if started.ended_ns is None:
                _ = self._session.membership  # raises once this process has lost its rank
            return started.ended_ns is not None

        if started.ended_ns is None:
            try:
                self._driver.wait(has_ended, None)
            except BaseException:
                self._abandon(TreadleError("an all-reduce was interrupted"))
                raise
        self.warn_of_fallback()

    def listen(self, listener: Callable[[], None]) -> None:
        """Have `listener` called, on any thread, whenever an all-reduce may have ended."""
        self._driver.listen(listener)

    def warn_of_fallback(self) -> None:
        """Warn if the job has lost its slots, or has never had any, once for each reason."""
        reason = grant_of(self._membership).fallback if self._membership else None
        was, self._warned_of = self._warned_of, reason
        if reason and reason != was:
            message = f"job {self._job_name} adds on its hosts, because {reason}"
            warnings.warn(message, FallbackWarning, stacklevel=3)

    def _abandon(self, reason: TreadleError) -> None:
        # A closed driver has already stopped the engine.
        with suppress(TreadleError), self._driver.locked():
            self._collect()
            if self._running:
                self._c.aggregation_abandon(self._engine)
                self._failure = reason
                self._collect()

    def _lost_rank_error(
        self, request: Request, departures: Sequence[Departure]
    ) -> RankLostError | None:
        """An all-reduce waits for every rank, so any departure fails it.

        The exception is one that already has its whole result, which `_collect` still returns.
        """
        gone = [each.rank for each in departures]
        return lost_rank_error(self._job_name, request.call.collective, departures, gone)

    def _on_membership(self, membership: Membership) -> None:
        job, grant = membership.job, grant_of(membership)
        addresses = self._ffi.new("uint32_t[]", self._placement.in_site(grant.addresses))
        setup = {**engine_setup(membership, self._placement), "addresses": addresses}
        if grant.jumbo_slots:
            setup |= {"jumbo": True, "slots": grant.jumbo_slots}
        with suppress(TreadleError), self._driver.locked():  # the job may just have been closed
            self._departures = max(self._departures, membership.departures, key=len)
            # A rank that left after a timeout was itself waiting for another rank. Do not blame it:
            # this rank's own timeout will name the one that is really missing.
            causes = [each for each in self._departures if each.ending != "timed_out"]
            if self._running and (lost := self._lost_rank_error(self._running.request, causes)):
                self._abandon(lost)
            if self._membership and self._membership.job.epoch >= job.epoch:
                return
            if self._membership and self._membership.job.joined != job.joined:
                self._c.aggregation_on_replaced_rank(self._engine)
            self._membership = membership
            struct = self._ffi.new("struct aggregation_setup *", setup)
            if not self._c.aggregation_set_epoch(self._engine, struct):
                raise MemoryError

    def _on_news(self) -> None:
        stalled_epoch = None
        # A waiting caller gets the error itself.
        with suppress(TreadleError), self._driver.locked():
            self._collect()
            if self._membership and self._c.aggregation_take_epoch_request(self._engine):
                stalled_epoch = self._membership.job.epoch
        if stalled_epoch is not None:
            self._session.renew(stalled_epoch)

    def _collect(self) -> None:
        """Pass on the engine's outcome, if it has a new one. The driver is locked."""
        ended, outcome = self._running, self._c.aggregation_outcome(self._engine)
        if not ended or outcome.state == self._c.AGGREGATION_RUNNING:
            return
        if outcome.state == self._c.AGGREGATION_ABANDONED:
            self._failure = self._failure or self._timeout_error(ended.request)
        if outcome.has_result:
            if not outcome.saw_non_finite:  # mixed precision throws such a step away
                ended.request.keep_residual()
        elif outcome.state == self._c.AGGREGATION_MISMATCHED:
            ended.error = mismatch_error(list(outcome.least), list(outcome.most))
        else:
            ended.error = self._failure
        ended.ended_ns, self._running = self._driver.now_ns(), None
        self._stopwatch.stop(ended.ended_ns, ended.request.input.nbytes)

    def _timeout_error(self, request: Request) -> TreadleError:
        assert self._membership
        addresses = self._placement.in_site(grant_of(self._membership).addresses)
        missing = {
            rank: IPv4Address(address)
            for nic, address in enumerate(addresses)
            if not self._c.aggregation_is_present(self._engine, nic)
            for rank in self._placement.ranks_on(nic)
        }
        return timeout_error(
            self._membership.job.name,
            request.call.collective,
            request.timeout_s,
            sorted(missing),
            lambda rank: f"rank {rank} ({missing[rank]})",
        )


def engine_setup(membership: Membership, placement: Placement) -> dict[str, int]:
    """Return the fields of a `struct aggregation_setup`, but for its addresses."""
    grant, nics = grant_of(membership), len(placement.leaders)
    return {
        "mac": membership.mac,
        "rate_bps": membership.rate_bps,
        "round_trip_ns": membership.round_trip_ns,
        "job": membership.job.id,
        "epoch": membership.job.epoch,
        "rank": placement.nic_of(membership.rank),
        "world_size": nics,
        "lanes": grant.lanes,
        "slots": grant.slots // nics * nics if grant.fallback else grant.slots,
        "stripes": grant.stripes,
    }


def frames_of(membership: Membership, *, sparse: bool) -> FrameFilter:
    """Return a filter for the job's frames: those of its sparse sums, or of its all-reduces."""
    job = Match(_JOB_AT, 0xFFFF << 16, membership.job.id << 16)
    return [[job, Match(_STRIPE_AT, SPARSE_STRIPES << 24, sparse * SPARSE_STRIPES << 24)]]


def grant_of(membership: Membership) -> AggregationGrant:
    """Return what the controller has given a job for its all-reduces."""
    if "aggregation" not in membership.job.grants:
        raise TreadleError("the controller runs without the aggregation mechanism")
    return AggregationGrant(**membership.job.grants["aggregation"])
