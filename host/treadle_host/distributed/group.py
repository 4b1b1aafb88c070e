"""The process group: the methods that PyTorch calls, with its names and its options."""

import atexit
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from treadle_core.errors import TreadleError
from treadle_host.collectives import Usage
from treadle_host.distributed.errors import BackendError, for_pytorch
from treadle_host.distributed.operations import Operations
from treadle_host.distributed.pending_writes import PendingWrites
from treadle_host.distributed.trace import recorder
from treadle_host.distributed.work import Finisher, Step, Work
from treadle_host.job import Job

Tensors = Sequence[Tensor]

_ROOTED = "reduce", "broadcast", "gather", "scatter"


class TreadleGroup(dist.ProcessGroup):  # type: ignore[misc]
    """A process group whose collectives run on a job.

    PyTorch passes most tensors in lists of one, and an `opts` object with the root, the reduction
    and the timeout. Each collective returns at once, with a `Work`.
    """

    # PyTorch asks a group's backend for these, and this group is its own backend.
    supports_splitting = supports_coalescing = False

    def __init__(self, job: Job, store: dist.Store, timeout_s: float) -> None:
        super().__init__(job.rank, job.world_size)
        self.job = job
        self._store, self._timeout_s = store, timeout_s
        self._name = self._description = ""
        self._coalesced: list[Step] | None = None
        self._coalescing = ExitStack()
        self._finisher = Finisher()
        job.waits.background_calls.append(self._finisher.needs)
        self._needed_by_others: weakref.WeakSet[Work] = weakref.WeakSet()
        self._pending_writes = PendingWrites(job.waits)
        self._open_in_process: int | None = os.getpid()
        atexit.register(self.shutdown)

    def report(self) -> list[Usage]:
        """Return the calls and bytes of each collective so far, by the path that it took."""
        return self.job.report

    def allreduce(self, tensors: Tensor | Tensors, opts: Any = None) -> Work | None:
        return self.allreduce_coalesced([_only(tensors)], opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work | None:
        return self._run("all_reduce", tensors, opts, lambda do: do.all_reduce(tensors, _op(opts)))

    def reduce(self, tensors: Tensors, opts: Any = None) -> Work | None:
        tensor, root, op = _only(tensors), _root(opts), _op(opts)
        return self._run("reduce", [tensor], opts, lambda do: do.reduce(tensor, root, op))

    def reduce_scatter(
        self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None
    ) -> Work | None:
        return self._reduce_scatter([_only(outputs)], inputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work | None:
        return self._reduce_scatter([output], [input], opts)

    def broadcast(self, tensors: Tensor | Tensors, opts: Any = None) -> Work | None:
        tensor = _only(tensors)
        return self._run("broadcast", [tensor], opts, lambda do: do.broadcast(tensor, _root(opts)))

    def allgather(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work | None:
        return self._all_gather(outputs, [_only(inputs)], opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work | None:
        return self._all_gather([output], [input], opts)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work | None:
        """`outputs` has a list for each rank, with a tensor for each input."""
        return self._all_gather(list(zip(*outputs, strict=True)), inputs, opts)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work | None:
        parts, tensor = outputs[0] if outputs else [], _only(inputs)
        return self._run("gather", [tensor], opts, lambda do: do.gather(parts, tensor, _root(opts)))

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work | None:
        output, parts = _only(outputs), inputs[0] if inputs else []
        return self._run("scatter", parts, opts, lambda do: do.scatter(output, parts, _root(opts)))

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work | None:
        return self._run("all_to_all", inputs, opts, lambda do: do.all_to_all(outputs, inputs))

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any = None,
    ) -> Work | None:
        arguments = output, input, output_rows, input_rows
        return self._run("all_to_all", [input], opts, lambda do: do.all_to_all_single(*arguments))

    def send(self, tensors: Tensors, destination: int, tag: int) -> Work | None:
        ends = destination, tag
        return self._run("send", tensors, None, lambda do: do.send(_only(tensors), *ends), ends)

    def recv(self, tensors: Tensors, source: int, tag: int) -> Work | None:
        ends = source, tag
        return self._run("recv", tensors, None, lambda do: do.recv(_only(tensors), *ends), ends)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work | None:
        tensor, ends = _only(tensors), (None, tag)
        return self._run("recvAnySource", tensors, None, lambda do: do.recv(tensor, *ends), ends)

    def barrier(self, opts: Any = None) -> Work | None:
        return self._run("barrier", [], opts, lambda do: do.barrier())

    def monitored_barrier(self, *_: object, **__: object) -> None:
        raise BackendError(
            "only Gloo has monitored_barrier: use barrier, whose timeout names the missing ranks"
        )

    def _all_gather(
        self, outputs: Sequence[Tensor | Tensors], inputs: Tensors, opts: Any = None
    ) -> Work | None:
        def start(do: Operations) -> list[Step]:
            return [s for pair in zip(outputs, inputs, strict=True) for s in do.all_gather(*pair)]

        return self._run("all_gather", inputs, opts, start)

    def _reduce_scatter(
        self, outputs: Tensors, inputs: Sequence[Tensor | Tensors], opts: Any = None
    ) -> Work | None:
        def start(do: Operations) -> list[Step]:
            pairs = zip(outputs, inputs, strict=True)
            return [step for pair in pairs for step in do.reduce_scatter(*pair, _op(opts))]

        parts = [part for each in inputs for part in ([each] if isinstance(each, Tensor) else each)]
        return self._run("reduce_scatter", parts, opts, start)

    all_gather_single_coalesced = allgather_into_tensor_coalesced = _all_gather
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = _reduce_scatter
    # The names that older versions of PyTorch call.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single

    def _run(
        self,
        name: str,
        inputs: Tensors,
        opts: Any,
        start: Callable[[Operations], list[Step]],
        peer_and_tag: tuple[int | None, int] | None = None,
    ) -> Work | None:
        """Start a collective. It first waits for any earlier one that writes its `inputs`.

        Between `_start_coalescing` and `_end_coalescing` it has no Work of its own.
        """
        if self._open_in_process != os.getpid():
            raise BackendError("this process group was destroyed, or belongs to a parent process")
        self._pending_writes.wait_for(inputs)
        trace = recorder()
        own_timeout_s = getattr(opts, "timeout", timedelta(0)).total_seconds()
        try:
            with self.job.start.as_one_call():
                steps = start(Operations(self.job, max(own_timeout_s, 0) or self._timeout_s))
        except TreadleError as error:
            raise for_pytorch(error) from None
        if trace and name != "coalesced":
            peer, tag = peer_and_tag or (_root(opts) if name in _ROOTED else 0, 0)
            size_bytes = sum((t._values() if t.is_sparse else t).nbytes for t in inputs)
            call = trace.on_call(self, name.removesuffix("AnySource"), size_bytes, peer, tag)
            steps[:1] = [replace(step, traced=call) for step in steps[:1]]
        if self._coalesced is not None:
            self._coalesced += steps
            return None
        work = Work(name, steps, self._finisher, self.job.waits)
        if torch.autograd._profiler_enabled():
            work.show_in_profiler(inputs)
        if not name.startswith("recv"):
            self._needed_by_others.add(work)
        work.add_outputs_to(self._pending_writes)
        work.finish_after_steps()
        return work

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []
        self._coalescing.enter_context(self.job.start.as_one_call())

    def _end_coalescing(self, device: torch.device) -> Work | None:
        self._coalescing.close()
        steps, self._coalesced = self._coalesced or [], None
        return self._run("coalesced", [], None, lambda _: steps)

    def shutdown(self) -> None:
        """Leave the job. `destroy_process_group` calls this, and so does the program's end."""
        if self._open_in_process != os.getpid():
            return
        self._open_in_process = None
        atexit.unregister(self.shutdown)
        try:
            self._finish_forgotten_work()
        finally:
            self.job.close()
            self._finisher.close()
        if os.environ.get("TREADLE_REPORT", "") not in ("", "0") and self.job.rank == 0:
            sys.stderr.write(_report_text(self.job))

    def _finish_forgotten_work(self) -> None:
        """Other ranks may need the work that this one started and never waited for.

        A program that is failing, or that has given up a wait, must not be held up by it.
        """
        running = [work for work in self._needed_by_others if not work.is_completed()]
        is_failing = sys.exception() or getattr(sys, "last_value", None)
        if not (is_failing or any(work.is_awaited for work in running)):
            for work in running:
                with suppress(TreadleError):
                    work.wait()

    def abort(self) -> None:
        """Fail this rank's calls at once, and with them the other ranks'."""
        self.job.abort()
        self.shutdown()

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout_s = timeout.total_seconds()

    # The base class would ask a backend that is written in C++ for the rest.

    def getBackendName(self) -> str:
        return "treadle"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    def _get_backend(self, device: torch.device) -> "TreadleGroup":
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), *[torch.device("cuda")] * torch.cuda.is_available()]


def job_of(group: dist.ProcessGroup | None = None) -> Job:
    """Return the job behind a process group, or behind the default one. Their ranks are equal."""
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, TreadleGroup):
        raise BackendError(
            'this process is not in such a group: call init_process_group("treadle"), or '
            'new_group(backend="treadle")'
        )
    return group.job


def _only(tensors: Tensor | Tensors) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise BackendError(f"a rank passes this collective one tensor, not {len(tensors)}")
    return tensors[0]


def _op(opts: Any) -> dist.ReduceOp:
    """Return the reduction. A direct call of a group's method may pass it in place of `opts`."""
    op = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
    return op if type(op) is dist.ReduceOp else dist.ReduceOp(op)


def _root(opts: Any) -> int:
    """Return the root. A direct call of a group's method may pass it in place of `opts`."""
    return int(getattr(opts, "rootRank", opts or 0))


def _report_text(job: Job) -> str:
    lines = [f"treadle: the collectives of job {job.name}, as rank 0 of {job.world_size} saw them"]
    width = max([20, *(len(each.path) for each in job.report)])
    lines += [
        f"  {each.collective:<22}{each.path:<{width}}"
        f"{each.calls:>9,} calls{each.size_bytes:>17,} bytes"
        for each in job.report
    ]
    return "\n".join(lines) + "\n"
