"""Trains PPO, TD3, or independent PPO (IPPO) with an agent for each site, by Stable-Baselines3."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import PPO, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from treadle_lab.placement.learning.environment import PlacementEnv
from treadle_lab.placement.learning.steering import (
    ACTIONS,
    FEATURE_LIMIT,
    FEATURES,
    Array,
    Learned,
)
from treadle_lab.placement.model import Policy, Queue

_QUEUES_AT_ONCE = 16
_ROLLOUT_STEPS = 256
_DISCOUNT = 0.97
"""It looks some 30 arrivals ahead, which is about as long as a job stays."""


class AgentPerSite(VecEnvWrapper):  # type: ignore[misc]
    """Makes each site an agent that sees only its own row, and acts only on its own.

    All get the same reward. A learner takes them for separate environments, so they share one
    network, and each treats the others as part of its world.
    """

    def __init__(self, queues: VecEnv, site_count: int) -> None:
        observation = Box(-FEATURE_LIMIT, FEATURE_LIMIT, (FEATURES,))
        super().__init__(queues, observation, Box(-1, 1, (ACTIONS,)))
        self._site_count, self.num_envs = site_count, queues.num_envs * site_count

    def reset(self) -> Array:
        """Return every agent's first observation."""
        return np.asarray(self.venv.reset()).reshape(-1, FEATURES)

    def step_async(self, actions: Array) -> None:
        """Join the actions of each queue's agents."""
        self.venv.step_async(actions.reshape(self.venv.num_envs, -1))

    def step_wait(self) -> VecEnvStepReturn:
        """Give each agent its own row, with its queue's reward."""
        observations, rewards, ended, _ = self.venv.step_wait()
        return (
            np.asarray(observations).reshape(-1, FEATURES),
            rewards.repeat(self._site_count),
            ended.repeat(self._site_count),
            [{} for _ in range(self.num_envs)],
        )


def train(
    learner: str, queues: Callable[[int], Queue], steps: int, seed: int
) -> Callable[[], Policy]:
    """Train on at least `steps` arrivals. Return what makes a policy for a run."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # these networks are too small to gain from more
    try:
        model = _model(learner, queues, steps, seed)
        model.learn(steps * model.n_envs // _QUEUES_AT_ONCE)
    finally:
        torch.set_num_threads(threads)

    def act(rows: Array) -> Array:
        action, _ = model.predict(rows if learner == "ippo" else rows.ravel(), deterministic=True)
        return np.asarray(action).reshape(-1, ACTIONS)

    return partial(Learned, act)


def _model(learner: str, queues: Callable[[int], Queue], steps: int, seed: int) -> BaseAlgorithm:
    envs: VecEnv = DummyVecEnv([partial(PlacementEnv, queues)] * _QUEUES_AT_ONCE)
    site_count = envs.get_attr("site_count")[0]
    if learner == "td3":
        size = site_count * ACTIONS
        return TD3(
            "MlpPolicy",
            envs,
            learning_rate=3e-4,
            learning_starts=steps // 20,
            gamma=_DISCOUNT,
            n_steps=8,
            gradient_steps=2,
            action_noise=NormalActionNoise(np.zeros(size), np.full(size, 0.3)),
            policy_kwargs={"net_arch": [64, 64]},
            seed=seed,
            device="cpu",
        )
    if learner == "ippo":
        envs = AgentPerSite(envs, site_count)
    rollout = max(2, min(_ROLLOUT_STEPS, steps // _QUEUES_AT_ONCE))
    return PPO(
        "MlpPolicy",
        envs,
        n_steps=rollout,
        batch_size=rollout * envs.num_envs // 4,
        n_epochs=4,
        gamma=_DISCOUNT,
        policy_kwargs={"log_std_init": -1},
        seed=seed,
        device="cpu",
    )
