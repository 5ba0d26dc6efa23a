"""What a command does with a run folder that is in use already."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT, SPEC, HandActor, make_plan, record, refusal, run, serving, until
from onstage.config.resuming import find_start
from onstage.config.sources import read_for_acting, resolve
from onstage.config.yaml_text import read_words
from onstage.launch.population import members_of
from onstage_learner.checkpoint.checkpoints import read_checkpoint
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.data.specs import RAW_OBSERVATIONS
from onstage_protos.rpc.addresses import Address
from onstage_protos.runtime.errors import InputError


def unsaved_run(preset, *words):
    """As `kill -9` leaves it before the first checkpoint."""
    folder = RunFolder(Path("run"))
    folder.path.mkdir()
    folder.config.write_text(resolve(preset, read_words(words)).to_yaml())
    folder.write_record(starts=1, preset=preset)
    return folder


def test_a_run_keeps_its_settings_but_for_those_given_again():
    folder = unsaved_run("hopper", "algo.hidden=[8]", "algo.lr=1")
    start = find_start("hopper", read_words(["algo.lr=2", "run.steps=5"]), folder)
    assert (start.config.algo.hidden, start.config.algo.lr) == ((8,), 2)
    assert start.changes() == ["algo.lr=2.0"]


def test_only_the_nested_keys_that_changed_are_shown_and_no_secret():
    kwargs = "env.kwargs={notes: %s, api_key: a, auth: {user: a}, maze: {walls: 1, size: 1}}"
    folder = unsaved_run("Pendulum-v1", kwargs % ("x" * 300))
    words = ["env.kwargs={api_key: hunter2, auth: {user: me}, maze: {size: 2}}"]
    assert find_start("Pendulum-v1", read_words(words), folder).changes() == [
        "env.kwargs.api_key=(hidden)",
        "env.kwargs.auth=(hidden)",
        "env.kwargs.maze.size=2",
    ]


@pytest.mark.long
def test_a_setting_that_changes_the_spaces_is_named_as_why_a_run_cannot_go_on():
    words = "train", "toy_envs:Secret", "--actors", 1, "--run-dir", "run"
    assert run(*words, "--steps", 1).returncode == 0
    done = run(*words, "--steps", 10**6, "env.kwargs.shown=false")
    assert done.returncode == 2
    last = done.stderr.splitlines()[-1]
    assert last.startswith("error: the run can't go on with env.kwargs.shown=False")


def test_another_env_or_preset_replaces_only_a_run_with_nothing_to_lose():
    folder = unsaved_run("halfcheetah")
    assert find_start("ant", {}, folder).config == resolve("ant", {})
    folder.policy.touch()
    with pytest.raises(InputError, match="holds a run of 'halfcheetah', not 'ant'"):
        find_start("ant", {}, folder)
    with pytest.raises(InputError, match="the preset 'halfcheetah', not 'halfcheetah-sac'"):
        find_start("halfcheetah-sac", {}, folder)


def test_new_limits_are_stored_before_other_new_settings_have_worked():
    folder = unsaved_run("rig", "device.action_high=0.5")
    start = find_start(
        "rig", read_words(["device.action_high=0.3", "env.episode_length=7"]), folder
    )
    folder.config.write_text(start.interim_config())
    stored = read_for_acting(folder.config)
    assert stored.device == start.config.device != start.before.device
    assert stored.env == start.before.env


@pytest.mark.parametrize("change", ["algo.lr=0.5", "run.seed=7", "env.episode_length=9"])
def test_a_finished_run_is_not_passed_off_as_one_with_other_settings(change, pendulum_run):
    shutil.copytree(pendulum_run, "run")
    before = Path("run/config.yaml").read_text()
    done = run("train", "Pendulum-v1", change, "--run-dir", "run")
    assert done.returncode == 2
    assert "holds a finished run" in done.stderr
    assert change in done.stderr
    assert Path("run/config.yaml").read_text() == before


def test_returns_count_on_after_a_resume_unless_the_env_has_changed(pendulum_run):
    shutil.copytree(pendulum_run, "run")
    saved = read_checkpoint(Path("run"))
    defaults = resolve("Pendulum-v1", {}).env.defaults()
    with serving(Path("run"), env_defaults=defaults) as learner:
        assert learner.status()["episode_return"] == saved.episode_return
    with serving(Path("run"), "env.episode_length=9", env_defaults=defaults) as learner:
        assert learner.status()["episode_return"] is None
        assert learner.status()["env_steps"] == saved.progress.env_steps


def test_a_checkpoint_of_format_1_takes_its_controller_from_the_first_actor():
    shutil.copytree(ROOT / "tests" / "samples" / "run-1", "run")
    architecture = read_checkpoint(Path("run")).architecture
    with serving(Path("run"), f"algo.hidden={architecture['hidden']}") as learner:

        def join(**controller):
            return HandActor(learner).join(SPEC.model_copy(update={"controller": controller}))

        assert "NormalizeObservation" in refusal(lambda: join(**{RAW_OBSERVATIONS: True}))
        join(kd=2)
        assert learner.service.spec.controller == {"kd": 2}
        assert "its robot's kd is 3" in refusal(lambda: join(kd=3))


def test_a_run_that_has_saved_nothing_still_starts_from_the_weights_it_was_given(pendulum_run):
    with serving(Path("run"), start_from=pendulum_run):
        pass
    with serving(Path("run"), learning=True) as learner:
        HandActor(learner).join()
        policy = until(lambda: learner.trainer).policy
    np.testing.assert_equal(policy.weights, read_checkpoint(pendulum_run).policy.weights)


def test_a_run_keeps_its_id_and_deletes_nothing_of_the_users():
    own = [Path("run/.thesis.docx.partial"), Path("run/checkpoints/.notes.partial")]
    own[1].parent.mkdir(parents=True)
    for path in own:
        path.write_text("mine")
    ids = []
    for folder in ("run", "run", "another"):
        with serving(Path(folder)):
            ids.append(record(folder)["id"])
    assert ids[0] == ids[1] != ids[2]
    assert [path.read_text() for path in own] == ["mine", "mine"]


def test_a_populations_members_pass_over_the_metrics_port():
    pbt = resolve("Pendulum-v1", read_words(["pbt.enabled=true", "pbt.num_policies=3"])).pbt
    listen, metrics = Address("127.0.0.1", 7600), Address("127.0.0.1", 7601)
    with members_of(
        make_plan(pbt=pbt, listen=listen, metrics=metrics), RunFolder(Path("run"))
    ) as members:
        assert [plan.listen.port for plan, _ in members] == [7600, 7602, 7603]
