"""Mixture-of-experts dispatch by multicast, and combine by unicast.

A dispatch sends each token once, to the ranks that hold its experts; tokens with the same ranks
share a message. Then an empty message to every rank says that there are no more.
"""

import struct
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treadle_core.errors import TreadleError
from treadle_host.multicast.errors import MulticastTimeoutError, name_ranks
from treadle_host.multicast.transport import Channel, Delivery, Multicaster

NO_EXPERT = -1

_HEAD = struct.Struct("!IBII")  # step, phase, a digest of what the ranks must agree on, rows
_INDEX = np.dtype("<i4")
_SLICE_S = 0.25


class _Phase(IntEnum):
    DISPATCH = 0
    COMBINE = 1


class Dispatched(NamedTuple):
    """A row for each pair of a token and one of this rank's experts, sorted by expert."""

    tokens: NDArray[Any]
    expert_ids: NDArray[np.int32]
    sources: NDArray[np.int32]
    """The rank that each row came from."""


@dataclass(frozen=True)
class _Routes:
    """What `combine` needs of the dispatch before it."""

    owners: NDArray[np.int32]
    """For each of this rank's tokens and choices, the expert's rank or NO_EXPERT."""
    order: NDArray[np.intp]
    """Sorts the dispatched rows by source, token and choice."""
    sources: NDArray[np.int32]
    """In that order."""


class Experts:
    """One rank's side of an MoE layer. All ranks call `dispatch` and `combine` in one order."""

    def __init__(self, multicaster: Multicaster) -> None:
        self._multicaster = multicaster
        self._step = 0
        self._routes: _Routes | None = None
        self._early: dict[int, deque[bytes]] = defaultdict(deque)

    def dispatch(
        self,
        tokens: ArrayLike,
        expert_ids: ArrayLike,
        placement: ArrayLike | None,
        timeout: float,
    ) -> Dispatched:
        """Do what `Job.dispatch` does."""
        world_size, rank = self._multicaster.world_size, self._multicaster.rank
        rows, choices = _matrix("tokens", tokens), _choices(expert_ids)
        if len(rows) != len(choices):
            raise TreadleError(f"there are {len(rows)} tokens, but expert_ids has {len(choices)}")
        places = None if placement is None else _placement(placement, world_size)
        owners = _owners(choices, places, world_size)
        digest = _digest(rows, choices.shape[1], None if places is None else places.tolist())
        record = np.dtype(
            [
                ("index", _INDEX),
                ("choices", _INDEX, (choices.shape[1],)),
                ("token", np.uint8, (rows.shape[1] * rows.itemsize,)),
            ]
        )
        records = np.empty(len(rows), record)
        records["index"], records["choices"] = np.arange(len(rows)), choices
        records["token"] = rows.view(np.uint8)

        self._step += 1
        self._routes = None
        batches = defaultdict(list)
        for index, ranks in enumerate(owners.tolist()):
            batches[frozenset(ranks) - {NO_EXPERT}].append(index)
        sent = [self._send(_Phase.DISPATCH, digest, records[i], to) for to, i in batches.items()]
        sent.append(self._send(_Phase.DISPATCH, digest, records[:0], range(world_size)))
        bodies = self._gather(_Phase.DISPATCH, digest, range(world_size), sent, timeout)

        arrived = [np.frombuffer(bodies[source], record) for source in range(world_size)]
        got = np.concatenate([each[np.argsort(each["index"])] for each in arrived])
        origins = np.repeat(np.arange(world_size, dtype=np.int32), [len(each) for each in arrived])
        token, choice = np.nonzero(_owners(got["choices"], places, world_size) == rank)
        by_expert = np.argsort(got["choices"][token, choice], kind="stable")
        self._routes = _Routes(owners, np.argsort(by_expert), origins[token])
        token, choice = token[by_expert], choice[by_expert]
        return Dispatched(
            got["token"][token].view(rows.dtype), got["choices"][token, choice], origins[token]
        )

    def combine(self, outputs: ArrayLike, weights: ArrayLike, timeout: float) -> NDArray[Any]:
        """Do what `Job.combine` does."""
        if not (routes := self._routes):
            raise TreadleError("combine needs a dispatch before it")
        rows, shares = _matrix("outputs", outputs), _matrix("weights", weights)
        if len(rows) != len(routes.order):
            raise TreadleError(
                f"outputs has {len(rows)} rows, but dispatch returned {len(routes.order)}"
            )
        if shares.shape != routes.owners.shape:
            raise TreadleError(
                f"weights has the shape {shares.shape}, but expert_ids had {routes.owners.shape}"
            )
        self._routes, digest, rows = None, _digest(rows), rows[routes.order]
        sent = [
            self._send(_Phase.COMBINE, digest, rows[routes.sources == source], [source])
            for source in np.unique(routes.sources).tolist()
        ]
        helpers = [rank for rank in np.unique(routes.owners).tolist() if rank != NO_EXPERT]
        bodies = self._gather(_Phase.COMBINE, digest, helpers, sent, timeout)

        results = np.zeros((*shares.shape, rows.shape[1]), rows.dtype)
        for rank, body in bodies.items():
            back = np.frombuffer(body, np.uint8).view(rows.dtype)
            results[routes.owners == rank] = back.reshape(-1, rows.shape[1])
        wide = np.result_type(rows.dtype, shares.dtype, np.float32)
        shares = np.where(routes.owners == NO_EXPERT, 0, shares.astype(wide))
        total = np.zeros((len(shares), rows.shape[1]), wide)
        for choice in range(shares.shape[1]):
            total += shares[:, choice, None] * results[:, choice].astype(wide)
        return total if rows.dtype.kind in "biu" else total.astype(rows.dtype)

    def _send(
        self, phase: _Phase, digest: int, rows: NDArray[Any], ranks: Iterable[int]
    ) -> Delivery:
        payload = _HEAD.pack(self._step, phase, digest, len(rows)) + rows.tobytes()
        return self._multicaster.send(payload, ranks, Channel.EXPERTS)

    def _gather(
        self,
        phase: _Phase,
        digest: int,
        sources: Iterable[int],
        sent: list[Delivery],
        timeout: float,
    ) -> dict[int, bytearray]:
        """Return what each source has for this step. It reads before it waits for its own
        messages, since ranks with full inboxes would otherwise wait for each other."""
        bodies = {source: bytearray() for source in sources}
        unfinished, unconfirmed = set(bodies), deque(sent)

        def check_deliveries() -> None:
            while unconfirmed and unconfirmed[0].done():
                unconfirmed.popleft().wait()

        def take(source: int) -> None:
            early = self._early[source]
            while early and source in unfinished:
                message = early.popleft()
                count = self._read_head(message, source, phase, digest)
                bodies[source] += memoryview(message)[_HEAD.size :]
                if not count or phase is _Phase.COMBINE:
                    unfinished.remove(source)

        for source in bodies:
            take(source)
        while unfinished:
            if not (message := self._next(timeout, check_deliveries)):
                raise MulticastTimeoutError(
                    f"{phase.name.lower()} in job {self._multicaster.job_name} heard nothing "
                    f"for {timeout:g} s: it still waits for {name_ranks(unfinished)}"
                )
            self._early[message[0]].append(message[1])
            take(message[0])
        for delivery in unconfirmed:
            delivery.wait(timeout)
        return bodies

    def _next(self, timeout: float, meanwhile: Callable[[], None]) -> tuple[int, bytes] | None:
        while timeout > 0:
            with suppress(MulticastTimeoutError):
                return self._multicaster.receive(min(timeout, _SLICE_S), Channel.EXPERTS)
            timeout -= _SLICE_S
            meanwhile()
        return None

    def _read_head(self, message: bytes, source: int, phase: _Phase, digest: int) -> int:
        """Return the number of rows in a message, if its sender is in step with this rank."""
        step, their_phase, their_digest, count = _HEAD.unpack_from(message)
        if (step, their_phase) != (self._step, phase):
            raise TreadleError(
                f"rank {source} is at {_Phase(their_phase).name.lower()} number {step}, and this "
                f"rank at {phase.name.lower()} number {self._step}: after a restart or an error, "
                "every rank must join again"
            )
        if their_digest != digest:
            more = ", the number of choices or the placement" if phase is _Phase.DISPATCH else ""
            raise TreadleError(
                f"rank {source} and this rank disagree in {phase.name.lower()}, "
                f"on the rows' width or type{more}"
            )
        return int(count)


def _digest(rows: NDArray[Any], *more: object) -> int:
    return zlib.crc32(repr((str(rows.dtype), rows.shape[1], more)).encode())


def _matrix(name: str, values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    if array.ndim != 2 or not array.shape[1] or array.dtype.kind in "OSU":
        raise TreadleError(
            f"{name} must be rows of numbers, not {array.dtype} with the shape {array.shape}"
        )
    return np.ascontiguousarray(array)


def _choices(expert_ids: ArrayLike) -> NDArray[np.int32]:
    choices = _matrix("expert_ids", expert_ids)
    if choices.dtype.kind not in "iu" or not np.all((choices >= NO_EXPERT) & (choices < 2**31)):
        raise TreadleError("expert_ids must be whole numbers from 0 up, or -1 for no expert")
    return choices.astype(np.int32)


def _placement(placement: ArrayLike, world_size: int) -> NDArray[np.int32]:
    places = np.asarray(placement)
    is_list = places.ndim == 1 and places.dtype.kind in "iu" and len(places) > 0
    if not is_list or places.min() < 0 or places.max() >= world_size:
        raise TreadleError(f"placement must list a rank from 0 to {world_size - 1} for each expert")
    return places.astype(np.int32)


def _owners(
    choices: NDArray[np.int32], places: NDArray[np.int32] | None, world_size: int
) -> NDArray[np.int32]:
    if places is not None and choices.max(initial=0) >= len(places):
        raise TreadleError(f"expert {choices.max()} is beyond the {len(places)} in placement")
    owners = choices % world_size if places is None else places[choices]
    return np.where(choices == NO_EXPERT, NO_EXPERT, owners).astype(np.int32)
