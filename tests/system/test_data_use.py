"""What actors make is trained on, and what can't be is told."""

import pytest

from harness import HandActor, latest, make_snippets, record, serving, status, until
from onstage.config.batch_sizing import fit_to_envs
from onstage.config.sources import presets, resolve
from onstage.config.yaml_text import read_words
from onstage_protos.v1 import learner_pb2

QUICK = ("algo.epochs=1", "algo.batch_steps=256", "algo.minibatch_steps=256", "run.steps=null")


def sized(what, *words):
    given = {word.partition("=")[0] for word in words}
    return fit_to_envs(resolve(what, read_words(words)), 2, given).algo


def test_snippets_and_batches_are_sized_to_many_envs_but_for_those_given():
    algo = sized("cartpole", "actor.envs=4096")
    assert (algo.snippet_length, algo.batch_steps) == (16, 16 * 1536)
    algo = sized("cartpole", "actor.envs=4096", "algo.snippet_length=64")
    assert (algo.snippet_length, algo.batch_steps) == (64, 64 * 1536)
    algo = sized("dash", "actor.envs=4096")
    assert (algo.new_windows, algo.buffer_windows) == (8192, 16384)


@pytest.mark.parametrize("preset", presets())
def test_a_preset_is_sized_for_its_own_envs_already(preset):
    assert sized(preset) == resolve(preset, {}).algo


def test_batches_grow_for_an_attached_actor_with_many_envs(start):
    learner = start(
        "learner", "toy_envs:Counter", *QUICK, "algo.snippet_length=8", "--run-dir", "run"
    )
    learner.says("Add an actor")
    start("actor", record("run")["listen"], "env.id=toy_envs:Counter", "actor.envs=1024")
    learner.until(lambda: latest("run", "updates") > 40)
    assert "Batches grow to 192 snippets" in learner.output
    now = status("run")
    assert now["dropped_snippets"]["stale"] == 0
    assert now["env_steps"] == now["updates"] * 192 * 8


@pytest.mark.long
def test_a_slow_actors_steps_are_used(start):
    learner = start("learner", "paced_envs:Paced", *QUICK, "--run-dir", "run")
    learner.says("Add an actor")
    actor = ("actor", record("run")["listen"], "env.id=paced_envs:Paced")
    start(*actor, "actor.envs=4", LEADS="fast")
    start(*actor, "actor.envs=1", "actor.name=slow", FOLLOWS="fast")

    def slow():
        rows = [row for row in status("run")["actors"] if row["name"] == "slow-0"]
        return rows and rows[0]["episodes"] >= 8 and rows[0]

    # Its first snippet spans 50 versions. Those that follow are cut to its pace.
    assert learner.until(slow)["unused_steps"] <= 80


def test_what_is_too_old_is_named_by_actor_and_not_counted(tmp_path, caplog):
    words = ("algo.batch_steps=128", "algo.minibatch_steps=128")
    with serving(tmp_path / "run", *words, learning=True) as learner:
        late, prompt = HandActor(learner).join(name="late"), HandActor(learner).join(name="prompt")
        version = until(late.weights)[0].version
        late.learner.Heartbeat(learner_pb2.HeartbeatRequest(ticket=late.ticket, steps=8 * 32))
        until(lambda: late.insert(make_snippets(8, version=version - 17)))
        until(lambda: prompt.insert(make_snippets(4, version=version)))
        until(lambda: learner.state.progress.updates)
        now = learner.status()
        assert now["env_steps"] == 4 * 32
        assert [row["unused_steps"] for row in now["actors"]] == [8 * 32, 0]
        assert "steps of actor 'late' were too old to use" in caplog.text
