import dataclasses
import resource
import signal
import sys

import numpy as np
import pytest
import torch

from harness import SPEC, make_plan, make_snippets, run
from onstage_learner.checkpoint.checkpoints import Checkpoint, Checkpoints, Progress
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.monitoring.metrics_log import MetricsLog
from onstage_learner.training.trainer import Trainer
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Space
from onstage_protos.runtime.errors import InputError


class OneBatch:
    curriculum = None

    def batch_size(self, least, max_lag):
        return least

    def sample(self, *_):
        return make_snippets(16)

    def attend(self):
        pass


def new_trainer(spec=SPEC, start=1):
    return Trainer(make_plan(), spec, torch.device("cpu"), start)


def checkpoint_of(trainer, updates=1, score=None, episodes=100, task=""):
    progress, recent = Progress(updates=updates), {"recent": [(score, 1, {})] * episodes}
    return Checkpoint(SPEC, {}, progress, trainer.state, trainer.policy, recent, score, task)


@pytest.fixture
def trainer():
    trainer = new_trainer()
    trainer.update(OneBatch(), 0)
    return trainer


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path / "run")
    folder.claim()
    folder.lay_out()
    yield folder
    folder.release()


@pytest.fixture
def small_disk():
    """Has the kernel refuse to let any file grow past a size, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size or before[0], before[1]))

    yield limit
    limit(None)


def names(folder):
    return sorted(path.name.removesuffix(".safetensors") for path in folder.checkpoints.iterdir())


def test_a_resumed_learner_makes_the_very_update_that_the_first_would_have(trainer, folder):
    Checkpoints(folder).save(checkpoint_of(trainer))
    resumed = new_trainer(start=2)
    resumed.load(Checkpoints(folder).newest())
    assert resumed.policy.to_bytes() == trainer.policy.to_bytes() == folder.policy.read_bytes()
    for each in (trainer, resumed):
        each.algorithm.generator.manual_seed(0)
        each.update(OneBatch(), 10**6)
    np.testing.assert_equal(resumed.state, trainer.state)


def test_the_last_few_and_the_best_are_kept_across_restarts(trainer, folder):
    for updates, score in enumerate([None, 5.0, 9.0, 1.0, 2.0, 3.0]):
        Checkpoints(folder, keep=2).save(checkpoint_of(trainer, updates, score))
    assert names(folder) == ["best", "update-000000004", "update-000000005"]
    assert Checkpoint.read(folder.checkpoints / "best.safetensors").progress.updates == 2


def best_after(folder, checkpoint):
    Checkpoints(folder).save(checkpoint)
    return Checkpoint.read(folder.checkpoints / "best.safetensors").progress.updates


def test_a_few_lucky_episodes_do_not_make_the_best(trainer, folder):
    assert best_after(folder, checkpoint_of(trainer, 1, score=500.0, episodes=2)) == 1
    assert best_after(folder, checkpoint_of(trainer, 2, score=20.0)) == 2
    assert best_after(folder, checkpoint_of(trainer, 3, score=900.0, episodes=3)) == 2


def test_once_there_is_an_evaluation_only_a_higher_one_makes_the_best(trainer, folder):
    def keeps(updates, **evaluation):
        checkpoint = checkpoint_of(trainer, updates, score=100.0 * updates)
        evaluated = dataclasses.replace(checkpoint, evaluation=evaluation)
        return Checkpoints(folder, by_evaluation=True).keep_if_best(evaluated)

    kept = keeps(1), keeps(2, return_mean=5), keeps(3), keeps(4, return_mean=4)
    assert kept == (True, True, False, False)
    assert keeps(5, return_mean=6)
    assert not keeps(5, return_mean=6)
    assert keeps(5, return_mean=6, win_rate=1)  # Of equal matches, the newest.
    assert best_after(folder, checkpoint_of(trainer, 6, score=600.0)) == 6  # With none any more.


def test_the_best_starts_afresh_in_another_env_and_the_old_one_is_kept(trainer, folder):
    folder.config.write_text("easy")
    assert best_after(folder, checkpoint_of(trainer, 1, score=500.0, task="easy")) == 1
    assert best_after(folder, checkpoint_of(trainer, 2, score=5.0, task="hard")) == 2
    earlier = RunFolder(folder.path / "earlier-envs" / "000000001")
    assert Checkpoints(earlier).newest().task == earlier.config.read_text() == "easy"


def test_a_full_disk_leaves_the_last_checkpoint_good(trainer, folder, small_disk):
    checkpoints = Checkpoints(folder)
    checkpoints.save(checkpoint_of(trainer, 1))
    small_disk(20_000)
    with pytest.raises(OSError, match="too large"):
        checkpoints.save(checkpoint_of(trainer, 2))
    small_disk(None)
    assert names(folder) == ["best", "update-000000001"]
    assert checkpoints.newest().progress.updates == 1
    assert PolicyData.read(folder.policy).graph == trainer.policy.graph


def test_a_full_disk_costs_whole_lines_of_metrics_and_nothing_else(folder, small_disk):
    log, row = MetricsLog(folder, 1), {"updates": 0}
    log.write(row)
    small_disk(20)
    log.write(row)
    small_disk(None)
    log.write(row)
    assert folder.metrics.read_text() == '{"updates": 0}\n' * 2


def test_being_killed_while_saving_leaves_the_last_checkpoint_good(trainer, folder):
    Checkpoints(folder).save(checkpoint_of(trainer, 1))
    folder.release()
    die_half_way = (
        "import pathlib, resource, signal, sys\n"
        "from onstage_protos.runtime.atomic import write_atomically\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))\n"
        "write_atomically(pathlib.Path(sys.argv[1]), bytes(1000))"
    )
    target = folder.checkpoints / "update-000000001.safetensors"
    done = run("-Bc", die_half_way, target, program=[sys.executable])
    assert (done.returncode, len(names(folder))) == (-signal.SIGXFSZ, 3)
    folder.claim()
    assert names(folder) == ["best", "update-000000001"]
    assert Checkpoints(folder).newest().progress.updates == 1


def test_a_damaged_checkpoint_is_named_passed_over_and_set_aside(trainer, folder, caplog):
    for updates in (1, 9):
        Checkpoints(folder).save(checkpoint_of(trainer, updates))
    damaged = folder.checkpoints / "update-000000009.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    checkpoints = Checkpoints(folder)
    assert checkpoints.newest().progress.updates == 1
    assert f"{damaged} is damaged" in caplog.text
    checkpoints.set_damaged_aside()
    checkpoints.save(checkpoint_of(trainer, 2))
    assert names(folder)[1:] == ["update-000000001", "update-000000002", "update-000000009.damaged"]


def test_another_run_gives_its_policy_to_one_whose_critic_sees_more(trainer):
    groups = {**SPEC.observations, "critic": Space(kind="box", shape=(5,))}
    other = new_trainer(SPEC.model_copy(update={"observations": groups}), start=2)
    other.load(checkpoint_of(trainer))
    assert other.policy.to_bytes() == trainer.policy.to_bytes()

    wider = SPEC.model_copy(update={"observations": {"policy": groups["critic"]}})
    with pytest.raises(InputError, match=r"Box\(\[3\]\).*Box\(\[5\]\)"):
        new_trainer(wider).load(checkpoint_of(trainer))
