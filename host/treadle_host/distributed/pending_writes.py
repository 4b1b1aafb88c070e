"""Lets a call's input be the output of an earlier asynchronous one, as NCCL's stream does."""

from collections.abc import Sequence
from concurrent.futures import Future

from torch import Tensor, strided

from treadle_host.waits import Waits


class PendingWrites:
    """The tensors that a group's collectives have yet to write. Any thread may use it."""

    def __init__(self, waits: Waits) -> None:
        self._waits = waits
        self._outputs: dict[Future[None], Sequence[Tensor]] = {}

    def add(self, outputs: Sequence[Tensor], done: Future[None]) -> None:
        """Remember these tensors until `done`."""
        self._outputs[done] = outputs
        done.add_done_callback(self._outputs.pop)

    def wait_for(self, inputs: Sequence[Tensor]) -> None:
        """Wait for the collectives that write these, and raise the error of one that fails."""
        for done, outputs in self._outputs.copy().items():
            if any(_may_overlap(output, each) for output in outputs for each in inputs):
                with self._waits.waiting(until=done.done):
                    done.result()


def _may_overlap(first: Tensor, second: Tensor) -> bool:
    if not first.layout == second.layout == strided:
        return first is second
    a, b = _addresses(first), _addresses(second)
    return max(a.start, b.start) < min(a.stop, b.stop)


def _addresses(tensor: Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    size_bytes = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + size_bytes)
