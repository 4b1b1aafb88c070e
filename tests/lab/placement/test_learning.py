"""The Gymnasium environment, and the learners on it."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from typer.testing import CliRunner

from tests.support.checkout import ROOT
from tests.support.queues import job, queue_of
from treadle_cli.main import app
from treadle_core.errors import TreadleError
from treadle_lab.placement.greedy import shortest_first
from treadle_lab.placement.learning.environment import PlacementEnv
from treadle_lab.placement.learning.steering import Learned
from treadle_lab.placement.policies import LEARNERS, trained
from treadle_lab.placement.timeline import run
from treadle_lab.placement.workloads import generate


@pytest.mark.filterwarnings("error")
def test_gymnasium_accepts_the_environment():
    check_env(gymnasium.make("treadle/Placement-v0").unwrapped)


@pytest.mark.parametrize("index", [2, 5])
def test_an_action_with_nan_is_refused_and_the_episode_goes_on(index):
    env, untouched = PlacementEnv(), PlacementEnv()
    env.reset(seed=1)
    untouched.reset(seed=1)
    action = np.zeros(8, np.float32)
    with pytest.raises(TreadleError, match=rf"action\[{index}\] is NaN, for the job job0"):
        env.step(np.where(np.arange(8) == index, np.nan, action))
    assert np.array_equal(env.step(action)[0], untouched.step(action)[0])


def test_the_observation_has_the_documented_order_and_scale(tmp_path):
    sites = {"a": {"gpus": 16, "speed": 2}, "b": {"gpus": 12}, "c": {"gpus": 4}}
    queue = queue_of(tmp_path, sites=sites, jobs=[job("x", 8, duration="2 h")])
    observation, _ = PlacementEnv(lambda _: queue).reset()
    shared = [np.log(2), np.log(8 / 32) + 3, 0, 0, 1]
    a = [1, 0, 0, 0, 0, 1, 16 / 32, 1, 8 / 16, *shared]
    b = [1, np.log(2), 0, 0, 0, 1 / 2, 12 / 32, 1, 8 / 12, *shared]
    assert observation.tolist() == pytest.approx(a + b + [0] * 14)


@pytest.mark.parametrize("size", [0, 1])
def test_the_rewards_add_up_to_the_job_hours_saved_and_a_policy_acts_as_in_training(size):
    queue = generate("sweeps", 1.2, seed=1)
    env = PlacementEnv(lambda _: queue)

    def act(rows):
        return size * np.sin(7 * rows[:, 1:3] + rows[:, 7:9])

    (observation, info), total = env.reset(), 0
    while not info:
        observation, reward, _, _, info = env.step(act(observation.reshape(4, -1)).ravel())
        total += reward
    saved_s = run(queue, shortest_first).mean_completion_s - info["outcome"].mean_completion_s
    assert total == pytest.approx(saved_s * len(queue.actual_s) / 3600)
    assert (total != 0) == size
    assert run(queue, Learned(act)).jobs == info["outcome"].jobs


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_learner_finds_out_to_keep_a_site_free_for_a_job_to_come(learner, tmp_path):
    pytest.importorskip("stable_baselines3")
    queue = queue_of(
        tmp_path,
        sites={"a": {"gpus": 16, "speed": 1.1}, "b": {"gpus": 8}},
        jobs=[job("narrow"), job("wide", 16, arrival="1 min")],
    )
    policy = trained(learner, lambda _: queue, 3000 if learner == "td3" else 24_000)()
    assert run(queue, shortest_first).jobs[0].site.name == "a"
    assert run(queue, policy).jobs[0].site.name == "b"


@pytest.mark.slow
def test_the_command_trains_on_the_queue_and_places_it():
    pytest.importorskip("stable_baselines3")
    line = ["place", str(ROOT / "examples/queue.yaml"), "--policy=ippo", "--steps=1", "--json"]
    found = json.loads(CliRunner().invoke(app, line, catch_exceptions=False).stdout)
    assert len(found["ippo"]["jobs"]) == 8
