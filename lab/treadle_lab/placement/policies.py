"""The policies by name. What a policy needs is imported only when it is asked for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from treadle_core.documents import suggestion
from treadle_core.errors import TreadleError
from treadle_lab.placement.greedy import greedy, shortest_first
from treadle_lab.placement.model import Policy, Queue

FIXED = "greedy", "shortest-first", "solver"
LEARNERS = "ppo", "td3", "ippo"
DEFAULT = "solver"
"""The winner of `treadle bench wan --part placement --part learning`."""


class MissingExtraError(TreadleError):
    """A policy needs a package that is not installed."""


def policy_named(name: str) -> Policy:
    """Return one of the policies that need no training, for one run."""
    if name == "solver":
        with _needing(name, "solver"):
            from treadle_lab.placement.solver import Solver
        return Solver()
    if name not in FIXED:
        raise TreadleError(f"there is no policy {name!r}{suggestion(name, FIXED + LEARNERS)}")
    return greedy if name == "greedy" else shortest_first


def trained(
    learner: str, queues: Callable[[int], Queue], steps: int, seed: int = 0
) -> Callable[[], Policy]:
    """Train a learner on the queue that each seed gives. Return what makes a policy for a run."""
    with _needing(learner, "learning"):
        from treadle_lab.placement.learning.learners import train
    return train(learner, queues, steps, seed)


@contextmanager
def _needing(policy: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        raise MissingExtraError(
            f"the policy {policy} needs {package}: pip install 'treadle[{extra}]'. "
            "The policy shortest-first needs nothing."
        ) from None
