"""A trained policy that sees more than the student does, and says what it would have done.

The student acts, so it is taught in the states that it gets into (DAgger: Ross et al., 2011).
As the teacher's weight falls, PPO's own loss takes over (Schmitt et al., 2018).
"""

from pathlib import Path

import numpy as np

from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.data.graph.session import Session
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import TRAINED_WITH, EnvSpec
from onstage_protos.runtime.errors import InputError

_OWN_TO_EACH = ("observations", "limits", TRAINED_WITH)
"""The entries of a `controller` in which a teacher and its student may differ."""


class Teacher:
    """Its observation is the student's, or the student's and then the critic's."""

    def __init__(self, path: Path, spec: EnvSpec) -> None:
        file = RunFolder(path).policy if path.is_dir() else path
        if not file.is_file():
            raise InputError(
                f"algo.teacher names {path}, where there is no policy. "
                "Give a run folder or a policy file"
            )
        self._policy = policy = PolicyData.read(file)
        if reason := _misfit(policy, spec):
            raise InputError(f"algo.teacher can't teach in this env: {reason}")
        sees_more = policy.observation.size > spec.observations["policy"].size
        self._columns = ["obs.policy", "obs.critic"] if sees_more else ["obs.policy"]
        self._session = Session(policy.graph)

    def means(self, snippets: Snippets) -> Array:
        """[valid steps, elements]: of its Gaussian."""
        seen = [snippets[column][:, :-1][snippets["valid"]] for column in self._columns]
        obs = np.concatenate([part.reshape(len(part), -1) for part in seen], 1, dtype=np.float32)
        shaped = obs.reshape(-1, *self._policy.observation.shape)
        return self._session.run(self._policy.weights, {"policy": shaped})[0]


class EnvScript:
    """A scripted controller that the env runs, and whose action the critic sees."""

    def __init__(self, spec: EnvSpec) -> None:
        assert spec.script_at is not None
        self._column = f"obs.{spec.critics_group}"
        self._place = slice(spec.script_at, spec.script_at + spec.action.size)

    def means(self, snippets: Snippets) -> Array:
        seen = snippets[self._column][:, :-1]
        actions = seen.reshape(*seen.shape[:2], -1)[..., self._place]
        return actions[snippets["valid"]].astype(np.float32)


def _misfit(policy: PolicyData, spec: EnvSpec) -> str:
    if policy.head != "gaussian" or policy.state_size or policy.agents:
        return "it must be a PPO policy for one agent, with a Box of actions and no memory"
    if str(policy.action) != str(spec.action):
        return f"its action is {policy.action}, and the env's is {spec.action}"
    groups = [spec.observations[name] for name in ("policy", "critic") if name in spec.observations]
    if any(space.kind != "box" for space in (policy.observation, *groups)):
        return "its observation and the env's must be Boxes"
    sizes = np.cumsum([space.size for space in groups]).tolist()
    if policy.observation.size not in sizes:
        with_critic = f", or {sizes[1]} with the critic's" if sizes[1:] else ""
        return (
            f"it sees {policy.observation.size} numbers, and the env gives {sizes[0]}{with_critic}"
        )
    for key, value in policy.controller.items():
        if key not in _OWN_TO_EACH and (ours := spec.controller.get(key, value)) != value:
            return f"its robot's {key} is {value!r:.300}, and the env's is {ours!r:.300}"
    return ""
