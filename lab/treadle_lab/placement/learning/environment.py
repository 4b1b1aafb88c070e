"""The Gymnasium environment. An episode is a queue, and a step is one job's arrival."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from treadle_lab.placement.greedy import shortest_first
from treadle_lab.placement.learning.steering import (
    ACTIONS,
    FEATURE_LIMIT,
    FEATURES,
    Array,
    Steering,
)
from treadle_lab.placement.model import HOUR_S, Queue
from treadle_lab.placement.timeline import Timeline
from treadle_lab.placement.workloads import FIRST_TEST_SEED, training_queue


class PlacementEnv(gymnasium.Env[Array, Array]):
    """`queues` gives a queue for any seed, always with the same number of sites.

    The reward is the job-hours saved against shortest-first, which plays the same queue alongside.
    No action changes that baseline, and it cancels much of the luck of the arrivals. The last step
    runs the queue to its end, and its `info` has the `outcome`.
    """

    def __init__(self, queues: Callable[[int], Queue] = training_queue) -> None:
        self._queues = queues
        self.site_count = len(queues(0).cluster.sites)
        self.observation_space = Box(-FEATURE_LIMIT, FEATURE_LIMIT, (self.site_count * FEATURES,))
        self.action_space = Box(-1, 1, (self.site_count * ACTIONS,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start a new queue, and observe its first job."""
        super().reset(seed=seed)
        queue = self._queues(int(self.np_random.integers(FIRST_TEST_SEED)))
        self._timeline, self._baseline = Timeline(queue), Timeline(queue)
        self._steering, self._saved_s = Steering(), 0.0
        return self._next_observation(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Steer the job that was observed, and run until the next one arrives."""
        if not self._job:
            raise gymnasium.error.ResetNeeded("the queue has ended: call reset")
        self._steering.steer(self._job, np.reshape(action, (self.site_count, ACTIONS)))
        observation = self._next_observation()
        before_s, self._saved_s = self._saved_s, self._baseline.cost_s - self._timeline.cost_s
        info = {} if self._job else {"outcome": self._timeline.outcome}
        return observation, (self._saved_s - before_s) / HOUR_S, not self._job, False, info

    def _next_observation(self) -> Array:
        self._baseline.next_arrival(shortest_first)
        self._job = self._timeline.next_arrival(self._steering)
        if not self._job:
            return np.zeros(self.site_count * FEATURES, np.float32)
        return self._steering.observe(self._timeline.state, self._job).ravel()


gymnasium.register("treadle/Placement-v0", f"{__name__}:PlacementEnv")
