"""What someone who types Stable-Baselines3's names is told, and the page for them."""

import inspect
import re
from pathlib import Path

import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common import atari_wrappers, callbacks, env_util, vec_env

import onstage
from harness import ROOT
from onstage.config import stable_baselines3 as table
from onstage.config.sources import SECTIONS, resolve
from onstage.config.yaml_text import nest, read_words
from onstage_learner.algorithms import ALGORITHMS, settings_class
from onstage_protos.runtime import settings

PAGE = (ROOT / "docs" / "from-stable-baselines3.md").read_text()

FOR_ALL = [
    *(vec_env.VecNormalize, vec_env.VecFrameStack, atari_wrappers.AtariWrapper),
    *(env_util.make_vec_env, env_util.make_atari_env),
    *(callbacks.EvalCallback, callbacks.CheckpointCallback, callbacks.StopTrainingOnMaxEpisodes),
    *(callbacks.StopTrainingOnRewardThreshold, callbacks.StopTrainingOnNoModelImprovement),
]
# Those of sb3-contrib 2.9 and RL Zoo, which are not installed.
CONTRIB = "lstm_hidden_size n_lstm_layers shared_lstm enable_critic_lstm lstm_kwargs use_masking"
ZOO = "n_timesteps normalize env_wrapper vec_env_wrapper frame_stack noise_type noise_std"


def their_names(algorithm):
    theirs = getattr(sb3, algorithm.upper())
    calls = [theirs, theirs.learn, *theirs.policy_aliases.values(), *FOR_ALL]
    calls += [] if algorithm == "ppo" else [sb3.HerReplayBuffer]
    names = {name for call in calls for name in inspect.signature(call).parameters}
    names |= {*ZOO.split(), *CONTRIB.split()}
    # VecNormalize's epsilon has the name of a setting of DQN's, which is what it is taken for.
    return sorted(names - {"self", "_init_setup_model", "epsilon"})


def said(what, tree):
    with pytest.raises(onstage.InputError) as refusal:
        resolve(what, tree)
    return str(refusal.value)


def keys_in(text):
    return set(re.findall(rf"(?<![\w./-])(?:{'|'.join(SECTIONS)})\.\w+", text))


def keys_of(algorithm):
    tree = resolve("atari", {"algo": {"name": algorithm}}).to_tree()
    return {f"{section}.{name}" for section in tree for name in tree[section]}


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "sac", "td3"])
def test_each_of_their_arguments_is_answered_in_the_terms_of_the_algorithm_in_use(
    algorithm, monkeypatch
):
    monkeypatch.setattr(settings, "suggestion", lambda *_: "")  # A likeness of spelling won't do.
    ours, unanswered = keys_of(algorithm), {}
    for name in their_names(algorithm):
        for key in (name, f"algo.{name}", f"algo.policy_kwargs.{name}"):
            if key in ours or key in SECTIONS:
                continue
            tree = settings.merge({"algo": {"name": algorithm}}, nest(key, 1))
            answer = said("Pendulum-v1", tree).removeprefix(f"unknown setting '{key}'.")
            answer = answer.partition("`onstage presets")[0].strip()
            if not answer or "and not of" in answer or not keys_in(answer) <= ours:
                unanswered[key] = answer
    assert unanswered == {}


def test_every_setting_that_the_page_or_a_hint_names_exists():
    ours = set().union(*map(keys_of, ALGORITHMS))
    answers = [text for each in table.ANSWERS.values() for answer in each for text in answer]
    without_python = re.sub(r"```python.*?```", "", PAGE, flags=re.S)
    named = keys_in(" ".join([without_python, *answers, *table.ALGORITHMS.values()]))
    assert len(named) > 40
    assert named - ours == set()


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "sac", "td3"])
def test_the_page_has_each_argument_of_their_constructors(algorithm):
    names = set(inspect.signature(getattr(sb3, algorithm.upper())).parameters)
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", PAGE))))
    assert names - words == {"_init_setup_model"}


def test_the_pages_commands_have_valid_settings():
    commands = re.findall(r"^onstage train (\S+) (.*)$", PAGE.replace("\\\n", ""), flags=re.M)
    assert commands
    for what, rest in commands:
        words = [word.strip("'") for word in rest.split() if "=" in word]
        assert type(resolve(what, read_words(words)).algo) in map(settings_class, ALGORITHMS)


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("cartpole batch_size=64", ["'algo.minibatch_steps'", "n_envs, is algo.batch_steps"]),
        ("cartpole algo.batch_size=64", ["Did you mean 'algo.minibatch_steps'"]),
        ("halfcheetah-sac batch_size=64", ["Did you mean 'algo.batch_size'"]),
        ("halfcheetah-sac ent_coef=auto", ["Did you mean 'algo.initial_temperature'"]),
        ("cartpole ent_coef=0.01", ["Did you mean 'algo.entropy_weight'"]),
        ("cartpole algo.name=dqn run.target_update_interval=1", ["'algo.target_period'"]),
        (
            "cartpole buffer_size=5",
            ["a setting of dqn, sac, frugal-sac, td3, maddpg, and not of ppo"],
        ),
        ("cartpole policy_kwargs.log_std_init=0", ["'algo.initial_std'", "exp(log_std_init)"]),
        ("cartpole env_kwargs.g=1", ["'env_kwargs'. Did you mean 'env.kwargs'"]),
        ("cartpole env.frame_stack=4", ["'env.frame_stack'. It is for Atari ids"]),
        ("cartpole device=cuda:0", ["Did you mean 'run.device'"]),
        ("cartpole n_steps=128", ["Did you mean 'algo.batch_steps'", "algo.snippet_length"]),
        ("cartpole algo.name=A2C", ["has no such algorithm", "ppo"]),
        ("cartpole algo.lr=lin_0.001", ["algo.lr_decay_steps"]),
        ("cartpole algo=ppo", ["Set algo.name"]),
        ("cartpole algo.name=RecurrentPPO", ["algo.memory=lstm"]),
    ],
)
def test_a_name_of_theirs_gets_ours_and_its_conversion(command, parts):
    what, *words = command.split()
    answer = said(what, read_words(words))
    assert [part for part in parts if part not in answer] == [], answer


def test_an_entry_of_rl_zoo_gets_a_line_for_each_key_for_the_algorithm_of_the_command():
    entry = "CartPole-v1:\n  n_timesteps: !!float 5e4\n  batch_size: 64\n  train_freq: 256\n"
    Path("zoo.yml").write_text(entry)
    first, second, third = said("zoo.yml", {"algo": {"name": "dqn"}}).splitlines()
    assert first.startswith("zoo.yml, line 2: unknown setting 'CartPole-v1.n_timesteps'")
    assert "'run.steps'" in first
    assert "'algo.batch_size'" in second
    assert "'algo.new_steps'" in third


def test_an_argument_of_evaluate_policy_gets_ours():
    with pytest.raises(onstage.InputError, match="Did you mean episodes="):
        onstage.evaluate("run", n_eval_episodes=4)


def test_a_files_preset_says_which_algorithm_is_in_use():
    Path("mine.yaml").write_text("preset: halfcheetah-td3\naction_noise: 0.1\n")
    assert "line 2: unknown setting 'action_noise'. Did you mean 'algo.noise'" in said(
        "mine.yaml", {}
    )


def test_their_keywords_are_answered_in_python_whatever_their_values():
    network = {"net_arch": {"pi": [8], "vf": [8]}, "activation_fn": torch.nn.ReLU}
    with pytest.raises(onstage.InputError) as refusal:
        onstage.train("cartpole", learning_rate=lambda left: left, policy_kwargs=network, seeds=[0])
    lr, hidden, activation, seeds = str(refusal.value).splitlines()
    assert "Did you mean 'algo.lr'" in lr
    assert "'policy_kwargs.net_arch': Did you mean 'algo.hidden'" in hidden
    assert "'algo.activation'" in activation
    assert "onstage.train_seeds" in seeds
