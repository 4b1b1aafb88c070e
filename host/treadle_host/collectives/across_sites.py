"""The steps of a job whose ranks are in several sites.

Each site first does the collective by itself, with its switches. Then the sites' gateways exchange
one copy of their results, and each hands the others' out to its own site.
"""

import pickle
from collections.abc import Collection, Sequence
from functools import partial, reduce
from typing import TypeVar, cast

import numpy as np

from treadle_core.errors import TreadleError
from treadle_host.aggregation import MismatchError, Op
from treadle_host.aggregation.calls import Call, LabelRange
from treadle_host.aggregation.errors import CollectiveTimeoutError, label_mismatch_error
from treadle_host.collectives.arrays import Array, bundle, pack, pack_object, unbundle, unpack
from treadle_host.collectives.mail import Channel, Mail
from treadle_host.collectives.reductions import add_in_order, combine
from treadle_host.collectives.report import Path
from treadle_host.collectives.runner import Steps
from treadle_host.collectives.transfers import Transfers
from treadle_host.departures import RankLostError
from treadle_host.multicast import Multicaster
from treadle_host.placement import Placement

_Result = TypeVar("_Result")
_LEAST_SPLIT_BYTES = 1 << 20
"""Among three sites or more, a larger sum saves more in bytes than a second round trip costs."""


class TransfersAcrossSites(Transfers):
    """One rank's part in those steps."""

    def __init__(self, placement: Placement, mail: Mail, multicaster: Multicaster | None) -> None:
        super().__init__(placement, mail, multicaster)
        self._turn = 0
        self._failures: dict[int, TreadleError] = {}
        """What a gateway has said, by the turn of the collective that failed."""

    def sharing_failures(self, steps: Steps[_Result]) -> Steps[_Result]:
        """Only a rank's own site sees that it is late or has left, so gateways pass that on."""
        self._turn += 1
        try:
            while True:
                try:
                    awaited = next(steps)
                except StopIteration as end:
                    return cast(_Result, end.value)
                for _, message in self._mail.take_all(Channel.FAILURES):
                    self._failures.setdefault(*pickle.loads(message))
                if self._turn in self._failures:
                    raise self._failures[self._turn]
                yield awaited
        except (RankLostError, CollectiveTimeoutError) as error:
            placement = self._placement
            if placement.rank == placement.gateway:
                message = pack_object((self._turn, error))
                for rank in self._mail.still_present(
                    [*placement.site[1:], *placement.other_gateways]
                ):
                    self._mail.send(rank, Channel.FAILURES, message)
            raise

    def progress(self, awaited: Collection[int]) -> object:
        placement = self._placement
        if placement.rank == placement.gateway:
            for rank in (*placement.other_leaders, *placement.other_gateways):
                self._mail.send(rank, Channel.HEARTBEATS, bytearray())
        return super().progress(awaited)

    def broadcast(
        self, message: bytearray, root: int, size_bytes: int, path: Path
    ) -> Steps[bytearray]:
        placement = self._placement
        if placement.rank == root:
            self._send(placement.other_gateways, message)
        elif placement.rank == placement.gateway and root not in placement.site:
            message = yield from self._receive(root)
        source = root if root in placement.site else placement.gateway
        return (yield from super().broadcast(message, source, size_bytes, path))

    def all_gather(self, message: bytearray, size_bytes: int, path: Path) -> Steps[list[bytearray]]:
        placement, theirs = self._placement, bytearray()
        ours = yield from super().all_gather(message, size_bytes, path)
        if placement.rank == placement.gateway:
            self._send(placement.other_gateways, bundle(ours))
            theirs = bundle((yield from self._mail.receive(placement.other_gateways)))
        by_site = unbundle((yield from self._hand_out(theirs, path)))
        by_rank = dict(zip(placement.site, ours, strict=True))
        for gateway, messages in zip(placement.other_gateways, by_site, strict=True):
            by_rank.update(zip(placement.site_of(gateway), unbundle(messages), strict=True))
        return [by_rank[rank] for rank in range(placement.world_size)]

    def all_reduce(self, flat: Array, op: Op) -> Steps[Array]:
        total, result = (yield from super().all_reduce(flat, op)), bytearray()
        if self._placement.rank == self._placement.gateway:
            totals = yield from self._swap([[total]] * len(self._placement.gateways))
            result = pack(reduce(partial(combine, op=op), [each for (each,) in totals]))
        return unpack((yield from self._hand_out(result, "unicast")))[0]

    def add_sites(self, call: Call, ours: Array | MismatchError, path: Path) -> Steps[Array]:
        """Return the sum of all sites' totals, unless ranks differ within a site or between two."""
        result = bytearray()
        if self._placement.rank == self._placement.gateway:
            outcome = yield from self._add_at_gateways(call, ours)
            result = pack(*_as_arrays(outcome))
        outcome = _outcome_of(unpack((yield from self._hand_out(result, path))))
        if isinstance(outcome, MismatchError):
            raise outcome
        return outcome

    def _add_at_gateways(
        self, call: Call, ours: Array | MismatchError
    ) -> Steps[Array | MismatchError]:
        """Each adds the whole or, to send less, its share. All add in one order, for equal bits."""
        sites, labels = len(self._placement.gateways), np.array(call.labels)
        shares: Sequence[Array | MismatchError] = [ours] * sites
        is_split = False
        if sites > 2 and isinstance(ours, np.ndarray) and ours.nbytes >= _LEAST_SPLIT_BYTES:
            shares, is_split = np.array_split(ours, sites), True
        arrived = yield from self._swap([[labels, *_as_arrays(share)] for share in shares])
        totals = []
        for _, *arrays in arrived:
            if isinstance(outcome := _outcome_of(arrays), MismatchError):
                return outcome
            totals.append(outcome)
        calls = LabelRange.of(each[0].tolist() for each in arrived)
        if calls.least != calls.most:
            return label_mismatch_error(calls)
        total = add_in_order(totals)
        if is_split:
            return np.concatenate([each for (each,) in (yield from self._swap([[total]] * sites))])
        return total

    def _swap(self, arrays: Sequence[Sequence[Array]]) -> Steps[list[list[Array]]]:
        """Send each gateway some arrays, and return those of each."""
        messages = [pack(*each) for each in arrays]
        return list(map(unpack, (yield from self._exchange(self._placement.gateways, messages))))

    def _hand_out(self, message: bytearray, path: Path) -> Steps[bytearray]:
        """Return the gateway's message."""
        return super().broadcast(message, self._placement.gateway, 0, path)


def _as_arrays(outcome: Array | MismatchError) -> tuple[Array, Array]:
    if isinstance(outcome, MismatchError):
        return np.frombuffer(pack_object(outcome), np.uint8), np.empty(0)
    return np.empty(0, np.uint8), outcome


def _outcome_of(arrays: Sequence[Array]) -> Array | MismatchError:
    pickled_error, total = arrays
    return pickle.loads(pickled_error.data) if pickled_error.size else total
