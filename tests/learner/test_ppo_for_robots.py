"""PPO's symmetry, its adaptive learning rate and its teacher, on a real legged task."""

from pathlib import Path

import numpy as np
import pytest
import torch

from harness import make_plan
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage_actors.collect.rollout import NumpyCollector, Published
from onstage_actors.policy.trained_policy import Policy
from onstage_actors.process.watchdog import Watchdog
from onstage_learner.algorithms.ppo.algorithm import adapted_lr_factor
from onstage_learner.training.trainer import Trainer
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.data.specs import EnvSpec, Mirror
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance

SMALL = ("algo.hidden=[32,15]", "algo.batch_steps=256", "algo.minibatch_steps=64")


class Run:
    """Also the feed, which steps the env for each batch."""

    curriculum = None

    def __init__(self, *words):
        self.env = resolve("joystick", read_words(["env.robot=serial", *words])).env.build(8)
        plan = make_plan(*SMALL, *words, what="joystick")
        self.trainer = Trainer(plan, self.env.spec, torch.device("cpu"), 1)
        self._dtype = snippet_dtype(self.env.spec, plan.orders)
        self._collector = NumpyCollector(self.env, Watchdog(None))
        self._collector.reset(0)

    def sample(self, *_, **__):
        published = Published(0, self.trainer.policy, Guidance())
        rollout = self._collector.collect(lambda: published, 32, Stopwatch(ACTOR_PHASES))
        return rollout.to_snippets(self._dtype)

    def attend(self):
        pass

    def batch_size(self, least, max_lag):
        return least

    def update(self, times=1, env_steps=0):
        for _ in range(times):
            metrics = self.trainer.algorithm.update(self, env_steps)
            self.trainer.policy = self.trainer.algorithm.policy.export()
        return metrics

    def asymmetry(self):
        """Of the actions and of the values, each as a share of their spread."""
        obs, mirrors = self.env.state.obs, self.env.spec.mirrors

        def mirrored(name, x):
            return (x[:, mirrors[name].sources] * mirrors[name].signs).astype(np.float32)

        images = {name: mirrored(name, x) for name, x in obs.items()}
        policy, critic = Policy(self.trainer.policy), self.trainer.algorithm.critic
        actions = policy(obs["policy"]), mirrored("action", policy(images["policy"]))
        values = [
            critic.value(critic.normalizer({k: torch.tensor(x) for k, x in each.items()})).detach()
            for each in (obs, images)
        ]
        return [float(abs(a - b).max() / a.std()) for a, b in (actions, values)]


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_the_policy_and_the_critic_stay_symmetric_as_they_learn(optimizer):
    tied, free = Run(f"algo.optimizer={optimizer}"), Run("algo.symmetry=false")
    for run in (tied, free):
        run.update(4)
    assert max(tied.asymmetry()) < 1e-3
    assert min(free.asymmetry()) > 0.1
    assert np.abs(Policy(tied.trainer.policy)(tied.env.state.obs["policy"])).max() > 0.02


def test_weights_from_a_run_without_symmetry_learn_as_they_would_have():
    free, resumed = Run("algo.symmetry=false"), Run()
    free.update()
    resumed.trainer.algorithm.restore(free.trainer.algorithm.snapshot())
    batch = free.sample()
    for run in (free, resumed):
        run.sample = lambda *_, **__: batch
        run.trainer.algorithm.generator.manual_seed(0)
        run.update()
    np.testing.assert_equal(resumed.trainer.algorithm.snapshot(), free.trainer.algorithm.snapshot())


@pytest.mark.parametrize("mirror", [((1, 2, 0), (1, 1, 1)), ((1, 0, 2), (1, -1, 1)), ((0,), (1,))])
def test_a_mirror_must_undo_itself(mirror):
    box = {"kind": "box", "shape": (3,), "low": [-1] * 3, "high": [1] * 3}
    good = Mirror((1, 0, 2), (-1, -1, -1))
    spaces = {"observations": {"policy": box}, "action": box}
    EnvSpec(**spaces, mirrors={"policy": good, "action": good})
    with pytest.raises(ValueError, match="mirror"):
        EnvSpec(**spaces, mirrors={"policy": good, "action": mirror})


@pytest.mark.parametrize("lr", [1e-4, 2e-2])
def test_the_rate_adapts_until_the_kl_is_near_the_desired_and_is_kept_on_resume(lr):
    words = f"algo.lr={lr}", "algo.desired_kl=0.01", "algo.script_steps=0", "algo.initial_std=0.3"
    run = Run(*words)
    first, last = run.update(), run.update(8)
    assert not 0.002 < first["kl"] < 0.05
    assert 0.002 < last["kl"] < 0.05
    resumed = Run(*words)
    resumed.trainer.algorithm.restore_task_state(run.trainer.algorithm.task_state())
    assert resumed.update()["lr"] == run.update()["lr"]


def test_the_adapted_rate_has_bounds():
    assert adapted_lr_factor(9, kl=0, desired_kl=0.01) == 10
    assert adapted_lr_factor(0.011, kl=1, desired_kl=0.01) == 0.01
    assert adapted_lr_factor(2, kl=0.015, desired_kl=0.01) == 2


def write_teacher(*words):
    """One that bends every joint by the base's height, which only it and the critic see."""
    run = Run("env.privileged=true", "env.critic_sees=[base_height]", "algo.hidden=[]", *words)
    run.update()
    with torch.no_grad():
        ((weight, _),) = run.trainer.algorithm.policy.body.layers()
        weight.zero_()[:, -1] = torch.tensor([0, 0.3, 0.3] * 4)
    Path("teacher.safetensors").write_bytes(run.trainer.algorithm.policy.export().to_bytes())
    return "algo.teacher=teacher.safetensors", "env.critic_sees=[base_height]"


@pytest.mark.parametrize("memory", ["none", "gru"])
def test_a_student_learns_what_its_teacher_does_and_then_does_without_the_file(memory):
    words = (*write_teacher(), f"algo.memory={memory}", "algo.lr=3e-3")
    taught, untaught = (Run(*words, f"algo.teacher_weight={w}").update(4) for w in (10, 1e-6))
    assert taught["teacher_gap"] < 0.4 * untaught["teacher_gap"]
    Path("teacher.safetensors").unlink()
    outgrown = Run("algo.teacher=teacher.safetensors", "algo.teacher_steps=100")
    assert "teacher_gap" not in outgrown.update(env_steps=100)
    with pytest.raises(InputError, match="where there is no policy"):
        outgrown.update(env_steps=99)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("env.kp=30", "its robot's kp is"),
        ("env.policy_sees=[gyro]", "it sees 4 numbers, and the env gives 78, or 79 with the"),
    ],
)
def test_a_teacher_of_another_robot_or_with_other_senses_is_refused(word, message):
    with pytest.raises(InputError, match=message):
        Run(*write_teacher(word)).update()


def test_a_new_policy_imitates_the_envs_script_and_one_with_trained_weights_does_not():
    taught, untaught = Run("algo.script_steps=5000"), Run("algo.teacher_weight=1e-6")
    assert taught.update(6)["teacher_gap"] < 0.7 * untaught.update(6)["teacher_gap"]
    new, continued = Run("algo.script_steps=1000"), Run("algo.script_steps=1000")
    continued.trainer.algorithm.restore(taught.trainer.algorithm.snapshot())
    assert ["teacher_gap" in run.update() for run in (new, continued)] == [True, False]
    assert "teacher_gap" not in Run("algo.script_steps=0").update()
    assert "teacher_gap" in Run("algo.normalize_observations=false").update()


def test_a_privileged_policy_imitates_the_script_too():
    words = "env.privileged=true", "algo.script_steps=5000"
    taught, untaught = Run(*words), Run(*words, "algo.teacher_weight=1e-6")
    assert taught.update(6)["teacher_gap"] < 0.7 * untaught.update(6)["teacher_gap"]


def test_a_scripts_action_must_lie_within_the_critics_observation():
    box = {"kind": "box", "shape": (3,), "low": [-1] * 3, "high": [1] * 3}
    EnvSpec(observations={"policy": box, "critic": box}, action=box, script_at=0)
    with pytest.raises(ValueError, match="script"):
        EnvSpec(observations={"policy": box, "critic": box}, action=box, script_at=1)
