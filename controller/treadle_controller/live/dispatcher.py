"""Hands rollouts to the agents, wave by wave and in the order in which they were made."""

import asyncio
import time
from collections.abc import Mapping
from typing import NamedTuple

from treadle_controller.live.agent import Agent
from treadle_controller.rollout import Rollout, only_tidies

# After this long the next wave goes anyway, and the late switch is no longer waited for.
_PATIENCE_S = 0.5


class Dispatcher:
    """`version` counts the rollouts so far."""

    class _Item(NamedTuple):
        version: int
        waves: Rollout
        done: asyncio.Future[int]

    def __init__(self, agents: Mapping[str, Agent]) -> None:
        self.version = 0
        self._agents = agents
        self._queue: asyncio.Queue[Dispatcher._Item] = asyncio.Queue()
        self._unfinished = 0
        self._late: set[str] = set()

    def settled(self) -> bool:
        """Tell whether every rollout has been handed over."""
        return not self._unfinished

    def submit(self, waves: Rollout) -> asyncio.Future[int]:
        """Queue a rollout. The result is when the last switch that keeps up had its additions."""
        done = asyncio.get_running_loop().create_future()
        self.version += 1
        self._unfinished += 1
        self._queue.put_nowait(self._Item(self.version, waves, done))
        return done

    async def run(self) -> None:
        """Serve the queue until cancelled."""
        while True:
            version, waves, done = await self._queue.get()
            made_ns = time.monotonic_ns()
            for wave in filter(None, waves):
                agents = {name: self._agents[name] for name in wave if name in self._agents}
                self._late = {n for n in self._late if n in self._agents and self._agents[n].busy}
                sent = {name: agent.submit(version, wave[name]) for name, agent in agents.items()}
                if awaited := [future for name, future in sent.items() if name not in self._late]:
                    await asyncio.wait(awaited, timeout=_PATIENCE_S)
                self._late |= {name for name, future in sent.items() if not future.done()}
                if not only_tidies(wave):
                    made_ns = time.monotonic_ns()
            self._unfinished -= 1
            if not done.done():
                done.set_result(made_ns)
