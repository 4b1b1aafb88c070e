"""Finishes a collective: writes its results into tensors, and tells whoever waits for them."""

import itertools
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from treadle_core.errors import TreadleError
from treadle_host import collectives
from treadle_host.distributed.errors import CollectiveTimeoutError, for_pytorch
from treadle_host.distributed.pending_writes import PendingWrites
from treadle_host.distributed.trace import Call, recorder
from treadle_host.waits import Needs, Waits


@dataclass(frozen=True)
class Step:
    """A collective that the job has started, and the tensors that take its result."""

    started: collectives.Work[Any]
    outputs: Sequence[torch.Tensor] = ()
    values: Callable[[Any], Sequence[torch.Tensor]] | None = None
    """Turns the result into a value for each output. None leaves the outputs as they are."""
    is_receive: bool = False
    traced: Call | None = None


class Work(dist.Work):  # type: ignore[misc]
    """What an asynchronous call returns. It is complete when the outputs of all its steps are."""

    def __init__(
        self, name: str, steps: Sequence[Step], finisher: "Finisher", waits: Waits
    ) -> None:
        super().__init__()
        self._name, self._steps, self._finisher = name, steps, finisher
        self._waits = waits
        self._outputs = [output for step in steps for output in step.outputs]
        gpus = {each.device for each in self._outputs if each.is_cuda}
        self._streams = {gpu: torch.cuda.current_stream(gpu) for gpu in gpus}
        self._done: futures.Future[None] = futures.Future()
        self.is_awaited = False
        """Whether the program has called `wait` or `get_future`."""
        self._traced = [(step, step.traced) for step in steps if step.traced]
        self._end_span: Callable[[], None] = lambda: None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Return when the outputs are written, or raise. A zero `timeout` sets no limit."""
        self._note_awaited()
        limit_s = timeout.total_seconds() if timeout and timeout > timedelta(0) else None
        with nullcontext() if limit_s else self._waits.waiting(until=self._steps_are_done):
            if not futures.wait([self._done], limit_s).done:
                raise CollectiveTimeoutError(f"{self._name} did not finish within {limit_s:g} s")
            self._done.result()
        traced, self._traced = self._traced, []
        if trace := recorder():
            for step, call in traced:
                trace.on_wait(call, step.started.wait()[0] if step.is_receive else None)
        return True

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        """Return a future of the outputs."""
        self._note_awaited()
        ended: torch.futures.Future[None] = torch.futures.Future(devices=list(self._streams))
        # DDP crashes on a future whose exception is set, but not on one whose callback raises.
        future = ended.then(lambda _: self.result())
        if self._done.done():
            ended.set_result(None)
        else:
            if torch._C._current_graph_task_id() >= 0:
                torch.autograd.Variable._execution_engine.queue_callback(self._on_end_of_backward)
            finisher = self._finisher  # not `self`, or only the garbage collector would free it
            self._done.add_done_callback(lambda _: finisher.resolve(ended))
        return future

    def result(self) -> list[torch.Tensor]:
        """Wait, and return the outputs."""
        self.wait()
        return self._outputs

    def is_completed(self) -> bool:
        return self._done.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self._done.exception() if self._done.done() else None

    def add_outputs_to(self, pending: PendingWrites) -> None:
        """Note what its collectives will write. A receive has no place in their order."""
        writing = [step for step in self._steps if step.values and not step.is_receive]
        pending.add([output for step in writing for output in step.outputs], self._done)

    def _on_end_of_backward(self) -> None:
        """DDP now waits for its futures, in C++. A thread that does so runs no Python meanwhile."""
        thread, backward = threading.get_ident(), sys._getframe().f_back

        def has_gone_on() -> bool:
            return self._steps_are_done() or sys._current_frames().get(thread) is not backward

        wait = ExitStack()
        wait.enter_context(self._waits.waiting(until=has_gone_on))
        self._done.add_done_callback(lambda _: wait.close())

    def _steps_are_done(self) -> bool:
        return all(step.started.done() for step in self._steps)

    def _note_awaited(self) -> None:
        self.is_awaited = True
        for step in self._steps:
            step.started.is_timed = True

    def _source_rank(self) -> int:
        """Return the rank whose message a `recv` got."""
        source, _ = self._steps[0].started.wait()
        return int(source)

    source_rank = _source_rank

    def show_in_profiler(self, inputs: Sequence[torch.Tensor]) -> None:
        """Begin a span such as `treadle:all_reduce`, which lasts until the work is complete."""
        span = torch.autograd._record_function_with_args_enter(f"treadle:{self._name}", *inputs)
        # Only through a future can a span end on a thread that the profiler does not watch.
        ended: torch.futures.Future[None] = torch.futures.Future()
        torch.ops.profiler._call_end_callbacks_on_jit_fut(span, ended)
        self._end_span = lambda: ended.set_result(None)

    def finish_after_steps(self) -> None:
        """Go to the finisher once every step has its result or its error."""

        awaited = itertools.count(len(self._steps), -1)
        submit = [partial(self._finisher.submit, self._finish)]

        def count_down(_: object = None) -> None:
            if not next(awaited):
                submit.pop()()  # the steps keep this function, so it must let go of the work

        for step in self._steps:
            step.started.add_done_callback(count_down)
        count_down()

    def _finish(self) -> None:
        try:
            try:
                for step in self._steps:
                    result = step.started.wait()
                    if step.values:
                        for output, value in zip(step.outputs, step.values(result), strict=True):
                            self._write(output, value)
            finally:
                self._end_span()
        except Exception as error:
            self._done.set_exception(
                for_pytorch(error) if isinstance(error, TreadleError) else error
            )
        else:
            self._done.set_result(None)

    def _write(self, output: torch.Tensor, value: torch.Tensor) -> None:
        """Copy a result into place unseen by autograd, as PyTorch's own backends do.

        A copy to a GPU follows the kernels on the caller's stream, which may still use the output.
        It is over when this returns, so any stream may read the output once the work is complete.
        """
        target = output if output.is_sparse else output.data
        with torch.inference_mode(output.is_inference()), torch.no_grad():
            if output.is_cuda:
                with torch.cuda.stream(self._streams[output.device]):
                    target.copy_(value if value.is_sparse else value.pin_memory())
            else:
                target.copy_(value)


class Finisher:
    """Runs what is too slow for the job's own thread, which must keep the network busy."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock, self._is_open, self._is_busy = threading.Lock(), True, False
        self._resolvers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._thread = threading.Thread(target=self._run, name="treadle-finisher", daemon=True)
        self._thread.start()

    def submit(self, task: Callable[[], None]) -> None:
        """Run `task` after those that came before it, or at once if the group has just closed."""
        with self._lock:
            if self._is_open:
                self._tasks.put(task)
                return
        task()

    def resolve(self, future: torch.futures.Future[None]) -> None:
        """Complete a future on a thread of its own.

        Its callbacks are the user's, and may wait for another collective, as PowerSGD's do.
        """
        thread = threading.Thread(target=future.set_result, args=[None], name="treadle-future")
        thread.start()
        with self._lock:
            self._resolvers.add(thread)

    def needs(self) -> Needs:
        """Return None while the user's callbacks may run, since those may make more calls."""
        with self._lock:
            is_resolving = any(thread.is_alive() for thread in self._resolvers)
            return None if self._is_busy or is_resolving or not self._tasks.empty() else ()

    def close(self) -> None:
        """Wait for every task. A thread that is inside PyTorch when Python exits aborts it."""
        with self._lock:
            self._is_open = False
            self._tasks.put(None)
        self._thread.join()
        for thread in set(self._resolvers) - {threading.current_thread()}:
            thread.join()

    def _run(self) -> None:
        while task := self._tasks.get():
            self._is_busy = True
            task()
            self._is_busy = False
            del task  # it holds the tensors
