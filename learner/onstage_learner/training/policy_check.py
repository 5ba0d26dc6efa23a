"""Shows that actors run the policy that a user's algorithm trains, or refuses the algorithm.

Actors get the policy as data, which holds a `PolicyNetwork`'s encoder and layers and nothing else.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.algorithms.algorithm import Algorithm
from onstage_learner.models.encoders.graph import TOLERANCE, is_onstages, perturb
from onstage_learner.models.encoders.inputs import some_values
from onstage_learner.models.networks import PolicyNetwork
from onstage_protos.data.graph.session import Session
from onstage_protos.data.heads import LEAST_LOG_PROB, make_head
from onstage_protos.data.observations import unflatten
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Array, Space
from onstage_protos.data.specs import ACTION_MASK, EnvSpec
from onstage_protos.runtime.errors import InputError

_ROWS = 64
_RECHECK_UPDATES = 100
_EXPORTED_PARTS = ("normalizer", "head", "body")


class PolicyCheck:
    """Compares the two functions now, and goes on watching how the algorithm uses its policy.

    Onstage's own algorithms are held to the same by its tests, and pay nothing here.
    """

    def __init__(self, algorithm: Algorithm, spec: EnvSpec) -> None:
        self._algorithm, self._spec = algorithm, spec
        self._name = type(algorithm).__name__
        self._updates = 0
        self._hook: torch.utils.hooks.RemovableHandle | None = None
        self._body_was_trained = False
        if not hasattr(algorithm, "policy"):
            raise InputError(
                f"{self._name} has no `policy`. Set self.policy to an onstage.PolicyNetwork"
            )
        policy = algorithm.policy
        self._needed = not (is_onstages(algorithm) and is_onstages(policy))
        if self._needed:
            self._compare_perturbed()
            if isinstance(policy, PolicyNetwork):
                self._watch_inputs(policy)

    def after_update(self) -> None:
        """Call it before the update is published."""
        self._updates += 1
        if self._hook and self._body_was_trained:
            self._hook.remove()
            self._hook = None
            self._check_first_training()
        # What no weight holds, such as an annealed temperature, may begin to matter at any time.
        if self._updates.bit_count() == 1 or self._updates % _RECHECK_UPDATES == 0:
            policy: Any = self._algorithm.policy
            if hasattr(policy, "check_encoders"):
                policy.check_encoders()
            elif getattr(policy, "encoders", ()):
                policy.exporter.check(policy.encoders)
            if self._needed:
                self._compare_perturbed()

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"actors would not run the policy that {self._name} trains: {cause}. Actors can run "
            "only an onstage.PolicyNetwork. To add your own layers to it, use algo.model"
        )

    def _compare_perturbed(self) -> None:
        """With other weights than it has, since an added layer often begins by changing nothing."""
        algorithm, random = self._algorithm, np.random.default_rng(0)
        policies: list[Any] = [algorithm.policy]
        if (result := algorithm.result()) is not algorithm.policy:
            policies.append(result)
        state = algorithm.snapshot()
        try:
            perturb(algorithm, random)
            with torch.no_grad():
                for policy in policies:
                    if isinstance(policy, PolicyNetwork) or not is_onstages(policy):
                        self._compare(policy, random)
        finally:
            algorithm.restore(state)

    def _compare(self, policy: Any, random: np.random.Generator) -> None:
        name = type(policy).__name__
        if not all(hasattr(policy, method) for method in ("observe", "log_prob", "export")):
            raise self._refusal(f"{name} is not an onstage.PolicyNetwork")
        try:
            gap = self._largest_gap(policy, random)
        except Exception as error:  # It is the user's code, which may raise anything.
            cause = f"{name} can't be exported and checked ({type(error).__name__}: {error})"
            raise self._refusal(cause + _changes(policy)) from error
        if not gap <= TOLERANCE[self._algorithm.device.type]:
            cause = f"{name} and its export give other probabilities to the same actions"
            raise self._refusal(cause + _changes(policy))

    def _largest_gap(self, policy: Any, random: np.random.Generator) -> float:
        """Between the learner's log-probabilities and the actors'. Large ones get more room."""
        flat = _some_observations(policy.export(), self._spec, random)
        obs = unflatten(self._spec.parts("policy"), flat)
        normalized = policy.observe(self._algorithm.tensor(flat)[None])[0]
        exported = PolicyData.from_bytes(policy.export().to_bytes(), "its export")
        action = _some_actions(self._spec.action, random)
        columns = [action]
        if exported.masked:
            obs[ACTION_MASK] = random.random((_ROWS, sum(self._spec.action.choices))) < 0.9
            columns.append(obs[ACTION_MASK])
        trained = policy.log_prob(normalized, *map(self._algorithm.tensor, columns)).cpu().numpy()
        (out,) = Session(exported.graph).run(exported.weights, obs)
        acted = make_head(exported.head, exported.action).log_prob(exported.weights, out, action)
        gaps = np.abs(trained.reshape(_ROWS).clip(min=LEAST_LOG_PROB) - acted)
        return float((gaps / (1 + 0.1 * np.abs(acted))).max())

    def _watch_inputs(self, policy: PolicyNetwork) -> None:
        """A network in front of the policy shows only once the algorithm computes a loss."""

        def look(first: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if first is not first_layers or torch.compiler.is_compiling():
                return  # A copy of the policy has a copy of this hook.
            self._body_was_trained |= torch.is_grad_enabled()
            behind = _leaves_behind(inputs) - set(first_layers.parameters())
            for name, parameter in self._algorithm.named_parameters():
                if parameter in behind:
                    raise self._refusal(f"the policy's input depends on the parameter `{name}`")

        first_layers = policy.encoder or policy.body
        self._hook = first_layers.register_forward_pre_hook(look)

    def _check_first_training(self) -> None:
        policy = self._algorithm.policy
        assert isinstance(policy, PolicyNetwork)
        if getattr(policy.normalizer, "awaits_observations", False):
            raise self._refusal("its observations did not go through `policy.observe`")
        bypassed = type(policy).log_prob is PolicyNetwork.log_prob and not policy.gave_gradients
        if bypassed and _added_weights(policy):
            raise self._refusal("it is not trained through `policy.log_prob`" + _changes(policy))


def _some_observations(exported: PolicyData, spec: EnvSpec, random: np.random.Generator) -> Array:
    """[rows, size]: around those that it has seen, and one far past the normalizer's clip."""
    pieces = []
    for name, part in spec.parts("policy").items():
        standard = random.normal(0.5, 2, (_ROWS, part.size))
        standard[0] *= 20
        if (
            part.kind == "box"
            and np.dtype(part.dtype).kind == "f"
            and f"{name}.mean" in exported.weights
        ):
            pieces.append(
                exported.weights[f"{name}.mean"] + standard / exported.weights[f"{name}.scale"]
            )
        else:
            pieces.append(some_values(part, standard, random))
    return np.concatenate(pieces, axis=1, dtype=np.float32)


def _some_actions(action: Space, random: np.random.Generator) -> Array:
    """[rows, elements], as snippets hold them: a Box's are not cut to its bounds."""
    shape = _ROWS, action.elements
    if action.kind == "mixed":
        return np.hstack(
            [_some_actions(half, random) for half in action.halves()], dtype=np.float32
        )
    if action.choices:
        return random.integers(action.choices, size=shape, dtype=np.int32)
    return random.standard_normal(shape, np.float32)


def _leaves_behind(tensors: tuple[Tensor, ...]) -> set[Tensor]:
    """Those to which a gradient at `tensors` would flow."""
    leaves, seen = set(), set()
    waiting = [tensor.grad_fn for tensor in tensors]
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            leaves.add(node.variable)
        waiting += [earlier for earlier, _ in node.next_functions]
    return leaves


def _added_weights(policy: PolicyNetwork) -> list[str]:
    parts = {name.partition(".")[0] for name in policy.state_dict()}
    return sorted(parts.difference(_EXPORTED_PARTS, ["encoder"] if policy.encoders else []))


def _changes(policy: object) -> str:
    """A clause that says how it differs from a plain `PolicyNetwork`, as far as that shows."""
    if not isinstance(policy, PolicyNetwork):
        return ""
    changes = [f"adds `{name}`" for name in _added_weights(policy)]
    for part in _EXPORTED_PARTS:
        if not is_onstages(getattr(policy, part, None)):
            changes.append(f"replaces `{part}`")
    for method in ("observe", "log_prob", "export"):
        if getattr(getattr(policy, method), "__func__", None) is not getattr(PolicyNetwork, method):
            changes.append(f"overrides `{method}`")
    return f"; it {' and '.join(changes)}" if changes else ""
