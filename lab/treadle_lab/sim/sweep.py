"""Many runs of one scenario, with some of its values varied, on every core."""

import itertools
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from math import prod
from typing import Any, TypeVar

from treadle_core.documents import Document, FieldError
from treadle_core.errors import TreadleError

MAX_CASES = 10_000

Case = Mapping[str, Any]
"""Values by dotted key, as `load_scenario` takes them."""

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_worker_job: Callable[[int], Any]


def cases_of(document: Document, more: Mapping[str, Sequence[Any]], fixed: Case) -> list[Case]:
    """Return each combination of a scenario's `sweep` and of `more`, but for the `fixed` keys."""
    axes = (document.data.get("sweep") if isinstance(document.data, dict) else None) or {}
    if not isinstance(axes, dict):
        problem = "expected keys with lists of values, as in `seed: [1, 2, 3]`"
        raise document.locate(FieldError(("sweep",), problem))
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise document.locate(FieldError(("sweep", key), "expected a list of values"))
    axes = {key: values for key, values in axes.items() if key not in fixed} | dict(more)
    if (count := prod(map(len, axes.values()))) > MAX_CASES:
        raise TreadleError(f"this sweep has {count:,} cases, and the limit is {MAX_CASES:,}")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def on_every_core(
    function: Callable[[_Item], _Result], items: Sequence[_Item], workers: int | None = None
) -> Iterator[_Result]:
    """Yield `function` of each item, in order. Workers are forked, so only results are pickled."""
    workers = min(workers or len(os.sched_getaffinity(0)), len(items))
    if workers <= 1:
        yield from map(function, items)
        return
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("fork")
    job = (lambda index: function(items[index]),)
    with ProcessPoolExecutor(workers, context, _start_worker, job) as pool:
        try:
            yield from pool.map(_work, range(len(items)))
        except BrokenProcessPool:
            raise TreadleError("a worker was killed: if memory is short, use fewer") from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _start_worker(job: Callable[[int], Any]) -> None:
    global _worker_job
    _worker_job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends us


def _work(index: int) -> Any:
    return _worker_job(index)
