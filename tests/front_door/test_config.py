import codecs
import json
from pathlib import Path

import pytest

from onstage.config.sources import presets, resolve
from onstage.config.yaml_text import read_words
from onstage_protos.runtime.errors import InputError

PLAIN = "preset: hopper\nalgo:\n  lr: 3e-4  # café\n  hidden: [32, 16]\nrun:\n  steps: 1000000\n"


def from_file(content, *words, name="my settings.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve(name, read_words(words))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n  ", "\n\t").replace(": ", ":\t").replace("\n", " \t\n"),
        PLAIN.replace(": ", ":\u00a0"),
        PLAIN.replace("1000000", "1e6"),
        PLAIN.replace("1000000", "1_000_000"),
        PLAIN.replace("1000000", "01000000"),
        PLAIN.replace("3e-4", "'0.0003'"),
        PLAIN.replace("run:\n  steps", "run.steps") + "run:\n",
        "---\n" + PLAIN.rstrip() + "\nenv:\n",
        "preset: hopper\nalgo.lr: 3.0E-4\nalgo.hidden:\n- 32\n- 16\nrun: {steps: 1000000}",
    ],
)
def test_a_file_reads_alike_however_it_was_saved(content):
    config = from_file(content)
    assert (config.algo.lr, config.algo.hidden, config.run.steps) == (3e-4, (32, 16), 1_000_000)
    assert config.env.id == "hopper"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("hidden: [32, 16]", "lr: 1"), "line 4: 'algo.lr' is set twice.*line 3"),
        (PLAIN + "algo.lr: 1\n", "line 7: 'algo.lr' is set twice"),
        (PLAIN.replace("lr:", "learning_rate:"), "line 3: unknown setting.*mean 'algo.lr'"),
        (PLAIN.replace("3e-4", "-1"), "line 3: bad value -1 for 'algo.lr'"),
        (PLAIN.replace("3e-4", "0,0003"), "line 3: bad value '0,0003'"),
        (PLAIN.replace("hopper", "hoper"), "line 1: unknown preset 'hoper'.*'hopper'"),
        (PLAIN.replace("run:", "runs:"), "line 6: unknown setting 'runs.steps'.*'run.steps'"),
        (PLAIN.replace("16]", "16"), "line 4"),
        (PLAIN.replace("3e-4", "!!python/object/apply:os.getpid []"), "line 3"),
        (PLAIN.replace("3e-4", "!!bool x"), "is not YAML"),
        ("preset: hopper\nalgo:\n  lr:3e-4", "'lr:3e-4' needs a space"),
        ("algo: {lr: 1}", "names no env"),
        ("", "holds no settings"),
        ("- a\n- b", "holds no settings"),
        (b"\x00\x01\x02", "is not YAML"),
        ("a: &a [*a]", "nested too deeply"),
        (b"#" * (2 << 20), "too large"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_is_refused_with_its_name_and_line(content, message):
    with pytest.raises(InputError, match=f"my settings.yaml.*{message}"):
        from_file(content)


def test_words_win_over_a_file_which_wins_over_its_preset():
    config = from_file(PLAIN, "algo.lr=1e-2")
    assert (config.algo.lr, config.algo.hidden) == (1e-2, (32, 16))
    assert config.actor.envs == resolve("hopper", {}).actor.envs


def test_values_on_the_command_line_have_their_natural_types():
    words = ["a=1e-3", "b=false", "c=[1, 2]", "d=a: b #c.xml", "e=null", "f=-3", "g=4x4", "h=1:30"]
    values = [1e-3, False, [1, 2], "a: b #c.xml", None, -3, "4x4", "1:30"]
    assert list(read_words(words).values()) == values


def test_an_envs_arguments_keep_their_meaning_on_the_way_to_an_actor():
    words = ["env.kwargs={a: no, b: 'no', c: None, d: 2026-01-31, e: '“é” 語→█'}"]
    config = from_file(resolve("Pendulum-v1", read_words(words)).to_yaml())
    meant = {"a": False, "b": "no", "c": None, "d": "2026-01-31", "e": "“é” 語→█"}
    assert json.loads(config.env.model_dump_json())["kwargs"] == meant


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_accents_in_a_value_survive_the_usual_encodings(encoding):
    config = from_file("preset: hopper\nactor:\n  name: Zoë €\n".encode(encoding))
    assert config.actor.name == "Zoë €"


def test_empty_kwargs_drop_those_that_a_run_has():
    base = resolve("Pendulum-v1", read_words(["env.kwargs.g=2"])).to_tree()
    assert resolve("Pendulum-v1", {}, base).env.kwargs == {"g": 2}
    assert resolve("Pendulum-v1", read_words(["env.kwargs={}"]), base).env.kwargs == {}


def test_a_limit_that_is_given_replaces_the_presets():
    run = resolve("hopper", read_words(["run.seconds=5"])).run
    assert (run.steps, run.seconds) == (None, 5)


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["algo.n_steps=8"], "Did you mean 'algo.batch_steps'"),
        (["n_steps=8"], "Did you mean 'algo.batch_steps'"),
        (["n_steps=8", "algo.name=sac"], "Did you mean 'algo.n_steps'"),
        (["algo.capacity=8"], "a setting of dqn, sac, frugal-sac, td3, maddpg, and not of ppo"),
    ],
)
def test_an_unknown_setting_is_never_its_own_suggestion(words, hint):
    with pytest.raises(InputError, match=hint):
        resolve("Pendulum-v1", read_words(words))


@pytest.mark.parametrize("what", [*presets(), "Pendulum-v1"])
def test_printed_settings_read_back_the_same_and_each_has_a_comment(what):
    words = ["env.kwargs={a.b: 1e-9, c: [é, '1e3', null]}"] if what not in presets() else []
    config = resolve(what, read_words(words))
    assert from_file(config.to_yaml()) == config
    assert "# None" not in config.to_yaml()
