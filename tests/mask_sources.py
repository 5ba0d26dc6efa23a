"""Envs that give one known action mask, each in another way."""

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary


def mask_at(age):
    """Forbids the action that is the age, modulo 3."""
    return np.arange(3) != np.asarray(age)[..., None] % 3


class Ages(gymnasium.Env):
    """Observes its age, and is truncated after `length` steps. It has no mask."""

    observation_space, action_space = Dict(age=Discrete(10)), Discrete(3)

    def __init__(self, length=4):
        self.length, self.resets = length, 0

    def observe(self):
        return {"age": self.age}

    def report(self):
        return {}

    def reset(self, *, seed=None, options=None):
        self.age = 0
        self.resets += 1
        return self.observe(), self.report()

    def step(self, action):
        self.age += 1
        return self.observe(), 0.0, False, self.age == self.length, self.report()


class ByMethod(Ages):
    def action_masks(self):
        return mask_at(self.age)


class ByProperty(Ages):
    @property
    def action_masks(self):
        return mask_at(self.age)


class BySingularMethod(Ages):
    def action_mask(self):
        return mask_at(self.age)


class InPluralInfo(Ages):
    def report(self):
        return {"action_masks": mask_at(self.age)}


class SetAtReset(Ages):
    def observe(self):
        self.action_mask = mask_at(self.age)
        return super().observe()


class OnlyLooksMasked(Ages):
    action_masks = False

    def action_mask(self, state):
        raise AssertionError


class FailsAtTheEnd(Ages):
    def action_masks(self):
        return mask_at(range(self.length))[self.age]


def _info(age):
    return {"age": age, "action_mask": mask_at(age).astype(np.int8)}


class InInfo(Ages):
    def __init__(self, length=4, absent_at=()):
        super().__init__(length)
        self.absent_at = absent_at

    def report(self):
        return {} if self.age in self.absent_at else _info(self.age)


class InObservation(Ages):
    observation_space = Dict(age=Discrete(10), action_mask=MultiBinary(3))

    def observe(self):
        return _info(self.age)


class Relays(Ages):
    """Passes on an info from elsewhere, as the client of a game's server does."""

    def __init__(self, info):
        super().__init__()
        self.info = info

    def report(self):
        return dict(self.info)


class Fixed(Ages):
    def __init__(self, action_space, mask):
        super().__init__()
        self.action_space, self.mask = action_space, mask

    def action_masks(self):
        return self.mask


def vector():
    return gymnasium.vector.SyncVectorEnv([ByMethod] * 2)
