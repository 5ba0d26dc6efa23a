"""Made-up attempts, cut by the actors' own code. Step t's observation is t."""

import numpy as np

from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage_actors.collect.rollout import Rollout
from onstage_actors.snippet_ppo.offers import BestOffers
from onstage_actors.snippet_ppo.windows import AttemptAdder
from onstage_envs.env import Step
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.data.spaces import Space
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance
from onstage_protos.v1.snippet_ppo_pb2 import AttemptGuidance

SPEC = EnvSpec(
    observations={"policy": Space(kind="box", shape=(1,))},
    action=Space(kind="discrete", counts=(2,), starts=(0,)),
)


def algo_settings(**changes):
    words = [f"algo.{key}={value}" for key, value in {"snippet_length": 4, **changes}.items()]
    return resolve("CartPole-v1", read_words(["algo.name=snippet-ppo", *words])).algo


def guidance_with(**fields):
    return Guidance(algorithm=AttemptGuidance(**fields).SerializeToString())


def rollouts(story, length):
    """One env's steps, a letter each: `.` lives, D dies, F finishes, T is cut short, r resets.

    N diverges, and reports that it has got infinitely far.
    """
    letters, age = np.array(list(story))[:, None], np.zeros((len(story) + 1, 1))
    for t, letter in enumerate(story):
        age[t + 1] = 0 if letter == "r" else age[t] + 1
    for start in range(0, len(story), length):
        part, ages = letters[start : start + length], age[start : start + length + 1]
        progress = np.where(part == "N", np.inf, ages[1:] / 100)
        metrics = {"progress": progress, "success": np.isin(part, ["F", "N"]) * 1.0}
        ends = (np.isin(part, ["D", "F", "N"]), part == "T", part != "r", part == "N")
        steps = Step({"policy": ages[1:, :, None]}, 0 * ages[1:], *ends, metrics)
        action, log_prob = ages[1:, :, None] % 2, np.full(part.shape, np.log(0.5))
        yield Rollout({"policy": ages[:1]}, 0 * ages[1:], action, log_prob, steps, np.arange(1))


def cut(story, settings, guidance=None, pace=None):
    """The inserts that each rollout gives, by table."""
    dtype = snippet_dtype(SPEC, settings.orders())
    offers = [BestOffers(1, settings.best_per_attempt)]
    adder = AttemptAdder(dtype, 1, settings.look_ahead, offers)
    parts = rollouts(story, pace or settings.snippet_length)
    return [dict(adder.add(rollout, guidance or Guidance())) for rollout in parts]


def windows_of(story, settings, tables=("alive", "death"), **options):
    parts = [sent[t] for sent in cut(story, settings, **options) for t in tables if t in sent]
    dtype = snippet_dtype(SPEC, settings.orders())
    return np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype)
