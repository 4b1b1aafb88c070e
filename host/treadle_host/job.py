"""A rank's handle on its job."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from treadle_host.aggregation import DEFAULT_TIMEOUT_S, Aggregator, Compression, Op
from treadle_host.multicast import Delivery, Message, Multicaster, MulticastSettings
from treadle_host.multicast.moe import Dispatched, Experts
from treadle_host.session import LiveSession, Session


class Job:
    """Made by `join`. Leaving its `with` block gives up the rank."""

    def __init__(self, session: Session, multicast: MulticastSettings | None = None) -> None:
        self.session = session
        membership = session.membership
        self.name = membership.job.name
        self.rank = membership.rank
        self.world_size = len(membership.job.members)
        self._cleanup = ExitStack()
        self._cleanup.callback(session.close)
        self.multicaster = Multicaster(session, multicast)
        """The multicast transport and its counters. It acknowledges without being called."""
        self._experts = Experts(self.multicaster)
        self._cleanup.push(lambda failure, *_: self.multicaster.close(flush=not failure))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._cleanup.__exit__(*failure)

    def multicast(self, payload: Any, ranks: Iterable[int]) -> Delivery:
        """Start sending bytes, or an array's bytes, to any set of ranks. `wait()` on the result,
        or await it. Each member gets the message once, and after this rank's earlier ones."""
        return self.multicaster.send(payload, ranks)

    def receive(self, timeout: float | None = None) -> Message:
        """Return the next `(source, payload)`. After `timeout` seconds raise a TimeoutError."""
        return self.multicaster.receive(timeout)

    async def receive_async(self, timeout: float | None = None) -> Message:
        """Do what `receive` does, without blocking the event loop."""
        return await self.multicaster.receive_async(timeout)

    def dispatch(
        self,
        tokens: ArrayLike,
        expert_ids: ArrayLike,
        *,
        placement: ArrayLike | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
    ) -> Dispatched:
        """Multicast each token to its experts, and return the tokens for this rank's experts.

        `tokens` is (n, hidden) and `expert_ids` is (n, k), with -1 for no expert. `placement` lists
        each expert's rank; by default expert e is on rank e % world_size. Every rank must call it.
        """
        return self._experts.dispatch(tokens, expert_ids, placement, timeout)

    def combine(
        self, outputs: ArrayLike, weights: ArrayLike, *, timeout: float = DEFAULT_TIMEOUT_S
    ) -> NDArray[Any]:
        """Send the experts' outputs home, and return the weighted sum for each of our tokens.

        `outputs` has a row for each row that `dispatch` returned, and `weights` is (n, k).
        """
        return self._experts.combine(outputs, weights, timeout)

    @cached_property
    def aggregation(self) -> Aggregator:
        """The job's slots and counters, and `start`, an all-reduce that does not wait."""
        aggregator = Aggregator(self.session)
        if isinstance(self.session, LiveSession):
            self.session.progress = aggregator.progress
        return aggregator

    def all_reduce(
        self,
        array: ArrayLike,
        op: Op = "sum",
        *,
        compression: Compression | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
    ) -> NDArray[Any]:
        """Return the sum or the mean of every rank's `array`, with its shape and type.

        It takes float32, float16, bfloat16 and int32, and every rank gets the same bits. After
        `timeout` seconds with no progress, it raises an error that names the missing ranks.
        """
        return self.aggregation.start(array, op, compression=compression, timeout=timeout).wait()

    def close(self) -> None:
        """Leave the job."""
        self._cleanup.close()


def join(
    name: str,
    rank: int,
    world_size: int,
    *,
    timeout: float = 60,
    interface: str | None = None,
    controller: str | None = None,
    multicast: MulticastSettings | None = None,
    **options: int,
) -> Job:
    """Join a job as `rank`, and wait up to `timeout` seconds for its other ranks.

    `interface` matters only on a server with several NICs in the fabric. `controller` is a URL or
    a socket's path. Their defaults are TREADLE_INTERFACE and TREADLE_CONTROLLER.
    """
    session = LiveSession(
        name,
        rank,
        world_size,
        options=options,
        timeout_s=timeout,
        interface=interface,
        controller=controller,
    )
    try:
        return Job(session, multicast)
    except BaseException:
        session.close()
        raise
