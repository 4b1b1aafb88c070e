"""Dispatch, combine, and the gradients of both.

dispatch              multicasts each token to the ranks of its experts
combine               sums each token's weighted outputs, for its source
backward of combine   multicasts the sums' gradients as dispatch does, and returns the weights'
backward of dispatch  sums each token's gradients as combine does, with weights of 1
"""

import sys
import warnings
import weakref
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treadle_core.errors import TreadleError
from treadle_core.wire.aggregation import SPARSE_SLOTS_OPTION
from treadle_host.aggregation import FallbackWarning
from treadle_host.aggregation.calls import checksum
from treadle_host.aggregation.numbers import narrow, widen
from treadle_host.collectives.report import Path, Report
from treadle_host.experts.exchange import Call, Mailbox, Phase, records_of, terms_of
from treadle_host.experts.in_switches import SumInSwitches
from treadle_host.experts.routes import (
    NO_EXPERT,
    Outstanding,
    Pending,
    Received,
    Routes,
    batches_of,
    owners_of,
    ranks_in,
)
from treadle_host.experts.sparse_sums import SparseSums
from treadle_host.experts.unicast import send_home, sum_by_unicast
from treadle_host.multicast import Multicaster
from treadle_host.session import EngineSession
from treadle_host.waits import Waits


class Dispatched(NamedTuple):
    """A row for each pair of a token and one of this rank's experts, sorted by expert.

    All three are tensors if the dispatched tokens were, and otherwise arrays.
    """

    tokens: Any
    expert_ids: Any
    sources: Any
    """The rank that each row came from."""


class ExpertCounters(NamedTuple):
    """One rank's totals. A sum is a combine, or the backward pass of a dispatch."""

    sums_in_switches: int = 0
    sums_by_unicast: int = 0
    elements: int = 0
    """In this rank's results of the sums in switches."""
    second_digits: int = 0
    """How many of those elements needed a second digit."""
    leftovers: int = 0
    """How many of them came by unicast in the end."""
    unfinished_stages: int = 0
    """How often this rank's sums timed out or had no slots, so that their elements did."""
    sent_bytes: int = 0
    received_bytes: int = 0
    """Those of whole frames, in pulls, contributions and their sums."""
    repeated_pulls: int = 0


class Experts:
    """One rank's side of a mixture-of-experts layer. All ranks make their calls in one order."""

    def __init__(self, session: EngineSession, multicaster: Multicaster, waits: Waits) -> None:
        self._session, self._multicaster = session, multicaster
        self._mailbox = Mailbox(multicaster, waits)
        self._step = 0
        self._outstanding = Outstanding()
        self._engine: SparseSums | None = None
        self._counts: Counter[str] = Counter()
        self.report = Report()
        self.fallback: str | None = None
        """Why the last sum that was asked of the switches went by unicast, or None."""

    @property
    def counters(self) -> ExpertCounters:
        """How this rank's sums have been made so far."""
        sent, received, repeated = self._engine.counters if self._engine else (0, 0, 0)
        return ExpertCounters(
            **self._counts, sent_bytes=sent, received_bytes=received, repeated_pulls=repeated
        )

    def dispatch(
        self, tokens: Any, expert_ids: Any, placement: Any, in_switches: bool, timeout: float
    ) -> Dispatched:
        """Do what `Job.dispatch` does."""
        rows, choices = _matrix("tokens", tokens), _choices(expert_ids)
        if len(rows) != len(choices):
            raise TreadleError(f"there are {len(rows)} tokens, but expert_ids has {len(choices)}")
        places = None if placement is None else _placement(placement, self._multicaster.world_size)
        terms = terms_of(
            rows,
            k=choices.shape[1],
            placement=None if places is None else f"(checksum {checksum(places.tolist()):08x})",
            in_switches=bool(in_switches),
            requires_grad=_needs_gradient(tokens),
            epoch_of_last_join_or_replacement=max(self._multicaster.joined),
        )
        routes, mine = self._dispatch(rows, choices, places, terms, timeout)
        link = None
        if _is_tensor(tokens):
            backward = partial(self._backward_of_dispatch, routes, in_switches, timeout)
            tensors, link = _autograd().dispatched(tokens, mine, backward)
            mine = Dispatched(*tensors)
        self._outstanding.add(Pending(routes, weakref.ref(mine.tokens), link))
        return mine

    def combine(
        self,
        outputs: Any,
        weights: Any,
        dispatched: Dispatched | None,
        in_switches: bool,
        timeout: float,
    ) -> Any:
        """Do what `Job.combine` does."""
        routes, _, link = pending = self._outstanding.find(outputs, dispatched)
        rows, gates = _matrix("outputs", outputs), _matrix("weights", weights)
        if len(rows) != routes.row_count:
            raise TreadleError(
                f"outputs has {len(rows)} rows, but dispatch returned {routes.row_count}"
            )
        if gates.shape != routes.owners.shape:
            raise TreadleError(
                f"weights has the shape {gates.shape}, but expert_ids had {routes.owners.shape}"
            )
        self._outstanding.remove(pending)
        has_tensors = _is_tensor(outputs) or _is_tensor(weights)
        needs_gradient = has_tensors and _autograd().needs_gradient(outputs, weights, link)
        terms = terms_of(rows, in_switches=bool(in_switches), requires_grad=needs_gradient)
        call = Call(routes.step, Phase.COMBINE, terms)
        result = self._sum(call, routes, rows, gates, in_switches, timeout)
        if not has_tensors:
            return result
        autograd, backward = _autograd(), partial(self._backward_of_combine, routes, timeout)
        outputs = autograd.tensor_of(outputs, rows, weights)
        weights = autograd.tensor_of(weights, gates, outputs)
        return autograd.combined(outputs, weights, link, result, backward)

    def _dispatch(
        self,
        rows: NDArray[Any],
        choices: NDArray[np.int32],
        places: NDArray[np.int32] | None,
        terms: str,
        timeout: float,
    ) -> tuple[Routes, Dispatched]:
        world_size, rank = self._multicaster.world_size, self._multicaster.rank
        owners = owners_of(choices, places, world_size)
        records = records_of(choices=choices, row=rows.view(np.uint8))
        self._step += 1
        with self._mailbox.exchange(Call(self._step, Phase.DISPATCH, terms), timeout) as exchange:
            exchange.spread(records, batches_of(owners), range(world_size))
            arrived = list(exchange.receive(range(world_size), records.dtype).values())
        self._count("dispatch", "multicast", rows.nbytes)

        # Make a row for each (token, choice) whose expert is on this rank, and sort them by expert.
        got = np.concatenate([each[np.argsort(each["token"])] for each in arrived])
        sources = np.repeat(np.arange(world_size, dtype=np.int32), [len(each) for each in arrived])
        token, choice = np.nonzero(owners_of(got["choices"], places, world_size) == rank)
        by_expert = np.argsort(got["choices"][token, choice], kind="stable")
        token, choice = token[by_expert], choice[by_expert]
        row_numbers = np.full(got["choices"].shape, NO_EXPERT)
        row_numbers[token, choice] = np.arange(len(token))
        received = {
            source: Received(got["token"][sources == source], row_numbers[sources == source])
            for source in np.unique(sources).tolist()
        }
        mine = got["row"][token].view(rows.dtype), got["choices"][token, choice], sources[token]
        return Routes(self._step, owners, received, len(token)), Dispatched(*mine)

    def _backward_of_dispatch(
        self, routes: Routes, in_switches: bool, timeout: float, gradient: NDArray[Any]
    ) -> NDArray[Any]:
        call = Call(routes.step, Phase.BACKWARD_OF_DISPATCH, terms_of(gradient))
        ones = np.ones(routes.owners.shape, np.float32)
        return self._sum(call, routes, gradient, ones, in_switches, timeout)

    def _backward_of_combine(
        self,
        routes: Routes,
        timeout: float,
        gradient: NDArray[Any],
        outputs: NDArray[Any],
        weights: NDArray[Any],
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the gradients of the outputs and of the weights.

        A weight's is a dot product with its output. The expert's rank works it out, so the source
        never needs the outputs.
        """
        wide = np.result_type(widen(outputs[:0]), np.float32)
        of_outputs, of_weights = np.empty_like(outputs), np.empty((len(outputs), 1), wide)
        records = records_of(weights=widen(weights).astype(wide), gradient=gradient)
        call = Call(routes.step, Phase.BACKWARD_OF_COMBINE, terms_of(gradient))
        with self._mailbox.exchange(call, timeout) as exchange:
            with exchange.comparing_calls():
                exchange.spread(records, batches_of(routes.owners), ranks_in(routes.owners))
            for source, got in exchange.receive(routes.received, records.dtype).items():
                row_numbers = routes.received[source].rows_of(got["token"])
                token, choice = np.nonzero(row_numbers != NO_EXPERT)
                rows, of_sums = row_numbers[token, choice], widen(got["gradient"][token])
                weighted = got["weights"][token, choice, None].conj() * of_sums
                of_outputs[rows] = narrow(weighted, outputs.dtype)
                of_weights[rows, 0] = (widen(outputs[rows]).conj() * of_sums).sum(1, dtype=wide)
            returned = send_home(exchange, routes, of_weights)[:, :, 0]
        self._count(call.name, "multicast", gradient.nbytes)
        return of_outputs, returned if weights.dtype.kind == "c" else returned.real

    def _sum(
        self,
        call: Call,
        routes: Routes,
        rows: NDArray[Any],
        weights: NDArray[Any],
        in_switches: bool,
        timeout: float,
    ) -> NDArray[Any]:
        with self._mailbox.exchange(call, timeout) as exchange:
            if in_switches and exchange.world_size > 1:
                if not (reason := self._lasting_obstacle(rows)):
                    self._engine = self._engine or SparseSums(self._session)
                    attempt = SumInSwitches(exchange, self._engine, routes, rows, weights)
                    if (result := attempt.run()) is not None:
                        self._counts.update(attempt.counts, sums_in_switches=1)
                        self.report.add(call.name, "aggregation", rows.nbytes)
                        self.fallback = None
                        return result
                    reason = self._engine.obstacle or "the switches cannot sum for another rank"
                self._warn_of_fallback(call, reason)
            self._counts["sums_by_unicast"] += 1
            result = sum_by_unicast(exchange, routes, rows, weights)
        self._count(call.name, "unicast", rows.nbytes)
        return result

    def _count(self, call: str, usual: Path, size_bytes: int) -> None:
        membership = self._session.membership
        nics, ranks = len(membership.job.nics), len(membership.job.members)
        path: Path = "local" if nics == 1 else "unicast" if nics < ranks else usual
        self.report.add(call, path, size_bytes, is_far=bool(membership.wan))

    def _lasting_obstacle(self, rows: NDArray[Any]) -> str | None:
        """Return why the switches cannot sum these rows, if that is the same on every rank."""
        job = self._session.membership.job
        if not job.options.get(SPARSE_SLOTS_OPTION):
            return f"the job was joined without {SPARSE_SLOTS_OPTION}"
        if len(job.nics) < len(job.members):
            return "some of its ranks share a NIC"
        if self._session.membership.wan:
            return "its ranks are in several sites"
        if widen(rows[:0]).dtype != np.float32 or not rows.dtype.isnative:
            return f"the switches sum only floats of 16 and 32 bits, not {rows.dtype}"
        return None

    def _warn_of_fallback(self, call: Call, reason: str) -> None:
        was, self.fallback = self.fallback, reason
        if reason != was:
            job = self._multicaster.job_name
            message = f"{call.name} in job {job} sums by unicast, because {reason}"
            warnings.warn(message, FallbackWarning, stacklevel=5)


def _is_tensor(values: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(values, torch.Tensor)


def _autograd() -> Any:
    from treadle_host.experts import autograd

    return autograd


def _needs_gradient(values: object) -> bool:
    return _is_tensor(values) and bool(_autograd().needs_gradient(values))


def _array(name: str, values: ArrayLike) -> NDArray[Any]:
    return np.asarray(_autograd().array_of(name, values) if _is_tensor(values) else values)


def _matrix(name: str, values: ArrayLike) -> NDArray[Any]:
    array = _array(name, values)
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
    places = _array("placement", placement)
    is_list = places.ndim == 1 and places.dtype.kind in "iu" and len(places) > 0
    if not is_list or places.min() < 0 or places.max() >= world_size:
        raise TreadleError(f"placement must list a rank from 0 to {world_size - 1} for each expert")
    return places.astype(np.int32)
