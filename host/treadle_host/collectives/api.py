"""The calls of `Job.start`. Each checks its arguments, copies its arrays, and returns a `Work`."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from treadle_core.errors import TreadleError
from treadle_host.aggregation import DEFAULT_TIMEOUT_S, Compression, MismatchError, Op
from treadle_host.aggregation.calls import Call, Collective
from treadle_host.aggregation.numbers import type_name
from treadle_host.aggregation.request import check_compression, check_size
from treadle_host.collectives.arguments import Arguments
from treadle_host.collectives.arrays import Array, as_array, pack, pack_object, unpack_one
from treadle_host.collectives.communicator import Communicator
from treadle_host.collectives.point_to_point import Received, with_tag
from treadle_host.collectives.reductions import as_summands, check_reduction
from treadle_host.collectives.runner import Work

_Result = TypeVar("_Result")


class Collectives:
    """Every rank must start the same collectives in the same order. They run one at a time.

    Each call fails after `timeout` seconds with no progress, and at once if a rank has died.
    """

    def __init__(self, communicator: Communicator) -> None:
        self._communicator, self._transfers = communicator, communicator.transfers
        self.as_one_call = communicator.runner.as_one_call
        self._check = Arguments(communicator.placement)
        self._rank, self._world_size = (
            communicator.placement.rank,
            communicator.placement.world_size,
        )

    # Reductions. Every rank gets the same bits.

    def all_reduce(
        self,
        array: ArrayLike,
        op: Op = "sum",
        *,
        compression: Compression | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
        copy: bool = True,
    ) -> Work[Array]:
        """Reduce all ranks' arrays to one of the same shape and type.

        With `copy=False`, leave `array` as it is until the call has ended.
        """
        if not isinstance(compression, Compression | None):
            raise TreadleError(f"compression must be a Compression, not {compression!r}")
        given = as_array(array)
        call = _call("all_reduce", given, op=op, details=compression and compression.settings)
        return self._reduce(
            call, given, lambda flat: flat.reshape(given.shape), timeout, compression, copy=copy
        )

    def reduce(
        self, array: ArrayLike, root: int, op: Op = "sum", *, timeout: float = DEFAULT_TIMEOUT_S
    ) -> Work[Array | None]:
        """Do what `all_reduce` does. The result is None on every rank but `root`."""
        given = as_array(array)
        call = _call("reduce", given, op=op, root=self._check.rank(root))
        return self._reduce(
            call,
            given,
            lambda flat: flat.reshape(given.shape) if self._rank == root else None,
            timeout,
        )

    def reduce_scatter(
        self, parts: Iterable[ArrayLike], op: Op = "sum", *, timeout: float = DEFAULT_TIMEOUT_S
    ) -> Work[Array]:
        """Take an array for each rank, and give each the reduction of those that are for it."""
        arrays = self._check.parts(parts)
        sizes, shape = [each.size for each in arrays], arrays[self._rank].shape
        own = slice(sum(sizes[: self._rank]), sum(sizes[: self._rank + 1]))
        whole = np.concatenate(arrays, axis=None)
        call = _call("reduce_scatter", whole, op=op, details=sizes)
        return self._reduce(
            call, whole, lambda flat: flat[own].reshape(shape).copy(), timeout, copy=False
        )

    def barrier(self, *, timeout: float = DEFAULT_TIMEOUT_S) -> Work[None]:
        """End when every rank has called this."""
        return self._communicator.barrier(timeout)

    # Moving arrays, of any type.

    def broadcast(
        self, array: ArrayLike, root: int, *, timeout: float = DEFAULT_TIMEOUT_S
    ) -> Work[Array]:
        """Give every rank a copy of the root's array. The others' give only its shape and type."""
        given = as_array(array)
        call = _call("broadcast", given, root=self._check.rank(root))
        message = pack(given) if self._rank == root else bytearray()
        return self._communicator.to_all(
            call,
            lambda path: self._transfers.broadcast(message, call.root, given.nbytes, path),
            lambda message: unpack_one(message).reshape(given.shape),
            timeout,
            given.nbytes,
        )

    def all_gather(
        self,
        array: ArrayLike,
        *,
        uneven: bool = False,
        sizes: Sequence[int] | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
    ) -> Work[list[Array]]:
        """Give every rank a list of all ranks' arrays. Unless `uneven`, their sizes must agree.

        If every rank passes `sizes`, each one's array must have so many elements instead.
        """
        given = as_array(array)
        call, message = _gathering("all_gather", given, uneven), pack(given)
        expected = None if sizes is None else list(map(int, self._check.one_for_each_rank(sizes)))
        if expected:
            call = call._replace(size=min(expected), details=expected)

        def finish(messages: list[bytearray]) -> list[Array]:
            arrays = _arrays(messages)
            for rank, size in enumerate(expected or ()):
                if arrays[rank].size != size:
                    raise MismatchError(
                        f"rank {rank} passed all_gather {arrays[rank].size:,} elements, "
                        f"where all ranks expect {size:,}"
                    )
            return arrays

        return self._communicator.to_all(
            call,
            lambda path: self._transfers.all_gather(message, call.size * given.itemsize, path),
            finish,
            timeout,
            given.nbytes,
        )

    def gather(
        self,
        array: ArrayLike,
        root: int,
        *,
        uneven: bool = False,
        timeout: float = DEFAULT_TIMEOUT_S,
    ) -> Work[list[Array] | None]:
        """Do what `all_gather` does. The result is None on every rank but `root`."""
        given = as_array(array)
        call = _gathering("gather", given, uneven)._replace(root=self._check.rank(root))
        steps = self._transfers.gather(pack(given), call.root)
        return self._communicator.to_each(
            call, steps, lambda got: _arrays(got) if got else None, timeout, given.nbytes
        )

    def scatter(
        self,
        parts: Iterable[ArrayLike] | None,
        root: int,
        *,
        like: ArrayLike | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
    ) -> Work[Array]:
        """Give each rank its one of the root's `parts`. The other ranks' `parts` are ignored.

        If every rank passes `like`, each one's part must have the size and type of that array.
        """
        call = Call("scatter", root=self._check.rank(root))
        arrays = self._check.parts(parts) if self._rank == root else []
        balance = None
        if like is not None:
            expected = as_array(like)
            call = call._replace(type_name=type_name(expected.dtype), details="like")
            balance = self._check.balance(arrays, {call.root: (call.type_name, expected.size)})
        steps = self._transfers.scatter(list(map(pack, arrays)), call.root)
        return self._communicator.to_each(
            call, steps, unpack_one, timeout, _nbytes(arrays), balance
        )

    def all_to_all(
        self,
        parts: Iterable[ArrayLike],
        *,
        sizes: Sequence[int] | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
    ) -> Work[list[Array]]:
        """Take an array of any shape for each rank, and give each a list of those that are for it.

        If every rank passes `sizes`, each must get so many elements from each rank.
        """
        arrays = self._check.parts(parts)
        call = Call("all_to_all", type_name(arrays[0].dtype), details=sizes is None)
        balance = None
        if sizes is not None:
            expected = [
                (call.type_name, int(size)) for size in self._check.one_for_each_rank(sizes)
            ]
            balance = self._check.balance(arrays, dict(enumerate(expected)))
        steps = self._transfers.all_to_all(list(map(pack, arrays)))
        return self._communicator.to_each(call, steps, _arrays, timeout, _nbytes(arrays), balance)

    # Moving Python objects, by pickle.

    def broadcast_object(
        self, value: object, root: int, *, timeout: float = DEFAULT_TIMEOUT_S
    ) -> Work[Any]:
        """Give every rank a copy of the root's `value`."""
        call = Call("broadcast_object", root=self._check.rank(root))
        message = pack_object(value) if self._rank == root else bytearray()
        return self._communicator.to_all(
            call,
            lambda path: self._transfers.broadcast(message, call.root, 0, path),
            pickle.loads,
            timeout,
            len(message),
        )

    def all_gather_objects(
        self, value: object, *, timeout: float = DEFAULT_TIMEOUT_S
    ) -> Work[list[Any]]:
        """Give every rank a list of all ranks' values."""
        call, message = Call("all_gather_objects"), pack_object(value)
        return self._communicator.to_all(
            call,
            lambda path: self._transfers.all_gather(message, 0, path),
            _objects,
            timeout,
            len(message),
        )

    def gather_objects(
        self, value: object, root: int, *, timeout: float = DEFAULT_TIMEOUT_S
    ) -> Work[list[Any] | None]:
        """Give the root a list of all ranks' values, and the others None."""
        call, message = Call("gather_objects", root=self._check.rank(root)), pack_object(value)
        steps = self._transfers.gather(message, call.root)
        return self._communicator.to_each(
            call, steps, lambda got: _objects(got) if got else None, timeout, len(message)
        )

    def scatter_objects(
        self, values: Iterable[object] | None, root: int, *, timeout: float = DEFAULT_TIMEOUT_S
    ) -> Work[Any]:
        """Give each rank its one of the root's `values`."""
        call = Call("scatter_objects", root=self._check.rank(root))
        given = self._check.one_for_each_rank(values) if self._rank == root else []
        messages = list(map(pack_object, given))
        steps = self._transfers.scatter(messages, call.root)
        return self._communicator.to_each(
            call, steps, pickle.loads, timeout, sum(map(len, messages))
        )

    # Between two ranks. These wait neither for collectives nor for each other.

    def send(
        self,
        array: ArrayLike,
        destination: int,
        tag: int = 0,
        *,
        timeout: float = DEFAULT_TIMEOUT_S,
    ) -> Work[None]:
        """Send an array. It ends when that rank's process has it, which need not be in `recv`."""
        given, rank = as_array(array), self._check.rank(destination)
        return self._communicator.send(
            with_tag(given, self._check.tag(tag)), rank, timeout, given.nbytes
        )

    def recv(
        self, source: int | None = None, tag: int = 0, *, timeout: float = DEFAULT_TIMEOUT_S
    ) -> Work[Received]:
        """Take the oldest `(source, array)` that was sent with this tag. None is any source."""
        rank = None if source is None else self._check.rank(source)
        return self._communicator.recv(rank, self._check.tag(tag), timeout)

    def _reduce(
        self,
        call: Call,
        array: Array,
        finish: Callable[[Array], _Result],
        timeout_s: float,
        compression: Compression | None = None,
        *,
        copy: bool = True,
    ) -> Work[_Result]:
        check_reduction(array.dtype, call.op)
        check_size(array)
        flat = array.flatten() if copy else array.ravel()
        in_stages = self._communicator.placement.sums_in_stages
        summands = as_summands(flat, call.op, self._world_size, in_stages=in_stages)
        if compression:
            if not summands or call.op not in ("sum", "mean"):
                raise TreadleError(f"compression is for a sum or a mean, not {call.op!r}")
            check_compression(compression, summands.values, self._world_size, call.type_name)
        if summands:
            return self._communicator.sum(
                call, summands, compression, finish, timeout_s, flat.nbytes
            )
        steps = self._transfers.all_reduce(flat, call.op)
        return self._communicator.to_each(call, steps, finish, timeout_s, flat.nbytes)


def _call(collective: Collective, array: Array, **more: Any) -> Call:
    return Call(collective, type_name(array.dtype), array.size, **more)


def _gathering(collective: Collective, array: Array, uneven: bool) -> Call:
    call = _call(collective, array)
    return call._replace(size=0, details="uneven") if uneven else call


def _nbytes(arrays: Iterable[Array]) -> int:
    return sum(each.nbytes for each in arrays)


def _arrays(messages: Iterable[bytearray]) -> list[Array]:
    return list(map(unpack_one, messages))


def _objects(messages: Iterable[bytearray]) -> list[Any]:
    return list(map(pickle.loads, messages))
