"""A collective's first step: an all-reduce in the switches, which carries each rank's call.

For a sum, that is the whole collective. Any other sums nothing, and so learns in two round trips
that all ranks are there and want the same, whichever path each would have taken. No data moves
before that, so a mismatch leaves nothing behind.

Ranks that share a NIC hand their calls and values to its leader, which adds them up first. In a job
of several sites, each site does all that by itself, and the sites then compare and add.
"""

import pickle
from collections.abc import Callable, Sequence

import numpy as np

from treadle_core.errors import TreadleError
from treadle_host.aggregation import Aggregator, Compression, MismatchError
from treadle_host.aggregation.calls import Call, LabelRange
from treadle_host.aggregation.errors import OutOfStepError, label_mismatch_error
from treadle_host.aggregation.request import Request
from treadle_host.aggregation.stopwatch import Stopwatch
from treadle_host.collectives.across_sites import TransfersAcrossSites
from treadle_host.collectives.arrays import Array, pack, pack_object, unpack
from treadle_host.collectives.mail import Channel, Mail
from treadle_host.collectives.reductions import Summands, add_in_order
from treadle_host.collectives.report import Path
from treadle_host.collectives.runner import Steps
from treadle_host.loop import Loop
from treadle_host.placement import Placement

NOTHING = Summands(np.empty(0, np.int32))


class Agreement:
    """One rank's part in that step."""

    def __init__(
        self, placement: Placement, loop: Loop, mail: Mail, aggregator: Aggregator | None
    ) -> None:
        """Only a leader has an `aggregator`."""
        self._placement, self._loop, self._mail = placement, loop, mail
        self._aggregator = aggregator
        self.stopwatch = Stopwatch()
        """Times the step where it has stages. Elsewhere the aggregator's own does."""

    def sum(
        self, call: Call, summands: Summands, compression: Compression | None, timeout_s: float
    ) -> Steps[Array]:
        """Return the result for all ranks, or raise MismatchError if their calls differ."""
        self.stopwatch.start(self._loop.now_ns())
        try:
            total = yield from self._sum(call, summands, compression, timeout_s)
        except MismatchError as error:
            raise error.as_seen_by(call) from None
        finally:
            self.stopwatch.stop(self._loop.now_ns(), summands.values.nbytes)
        if summands.op == "mean" and self._placement.sums_in_stages:
            total = add_in_order([total], self._placement.world_size / self._mean_scale)
        return summands.finish(total)

    @property
    def _mean_scale(self) -> int:
        """A mean's stages add values divided by this power of two, which is exact, and cannot
        overflow. The engine would divide by the number of NICs.
        """
        return 1 << (self._placement.world_size - 1).bit_length()

    def _sum(
        self, call: Call, summands: Summands, compression: Compression | None, timeout_s: float
    ) -> Steps[Array]:
        if not self._placement.sums_in_stages:
            labels = LabelRange.of([call.labels])
            return self._between_nics(labels, summands, compression, timeout_s)
        if self._placement.is_leader:
            return self._lead(call, summands, compression, timeout_s)
        return self._follow(call, summands)

    def _between_nics(
        self,
        labels: LabelRange,
        summands: Summands,
        compression: Compression | None,
        timeout_s: float,
    ) -> Steps[Array]:
        assert self._aggregator
        if not self._placement.other_leaders and labels.least != labels.most:
            raise label_mismatch_error(labels)
        values, op, _ = summands
        nics = len(self._placement.leaders)
        request = Request(values, op, compression, timeout_s, nics, copy=False, labels=labels)
        started = self._aggregator.submit(request)
        while started.ended_ns is None:
            yield ()
        if started.error:
            raise started.error
        return request.output

    def _lead(
        self, call: Call, summands: Summands, compression: Compression | None, timeout_s: float
    ) -> Steps[Array]:
        try:
            theirs = list(map(unpack, (yield from self._mail.receive(self._placement.followers))))
            labels = LabelRange.of([call.labels, *(each.tolist() for each, _ in theirs)])
            if labels.least == labels.most:
                ours = self._add([summands.values, *(values for _, values in theirs)], summands.op)
            else:  # the other NICs must learn of this too
                ours, compression = NOTHING, None
            total = yield from self._between_nics(labels, ours, compression, timeout_s)
        except TreadleError as error:
            self._answer(error, NOTHING.values)
            raise
        self._answer(None, total)
        return total

    def _add(self, arrays: Sequence[Array], op: str) -> Summands:
        if op == "mean":
            return Summands(add_in_order(arrays, self._mean_scale))
        return Summands(add_in_order(arrays) if len(arrays) > 1 else arrays[0])

    def _answer(self, error: TreadleError | None, total: Array) -> None:
        if self._placement.followers:
            message = pack(np.frombuffer(pack_object(error), np.uint8), total)
            for follower in self._placement.followers:
                self._mail.send(follower, Channel.COLLECTIVES, message)

    def _follow(self, call: Call, summands: Summands) -> Steps[Array]:
        leader = self._placement.leader
        self._mail.send(leader, Channel.COLLECTIVES, pack(np.array(call.labels), summands.values))
        (answer,) = yield from self._mail.receive([leader])
        pickled_error, total = unpack(answer)
        if error := pickle.loads(pickled_error.data):
            raise error
        return total


class AgreementAcrossSites(Agreement):
    """The same, in a job of several sites. `path_to_all` says how a site's gateway reaches it."""

    def __init__(
        self,
        placement: Placement,
        loop: Loop,
        mail: Mail,
        aggregator: Aggregator | None,
        transfers: TransfersAcrossSites,
        path_to_all: Callable[[], Path],
    ) -> None:
        super().__init__(placement, loop, mail, aggregator)
        self._transfers, self._path_to_all = transfers, path_to_all

    def _sum(
        self, call: Call, summands: Summands, compression: Compression | None, timeout_s: float
    ) -> Steps[Array]:
        path = self._path_to_all()
        call = call._replace(details=(call.details, path))  # a deployment may be changing it
        ours: Array | MismatchError
        try:
            ours = yield from super()._sum(call, summands, compression, timeout_s)
        except OutOfStepError:
            raise  # every site has it already, and the job cannot go on
        except MismatchError as error:
            ours, path = error, "unicast"  # the paths may be what differs
        return (yield from self._transfers.add_sites(call, ours, path))
