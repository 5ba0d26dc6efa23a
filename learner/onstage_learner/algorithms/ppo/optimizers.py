"""Which optimizer PPO uses, and SOAP's learning rate for each part of the networks."""

from typing import Any

from torch import Tensor, nn

from onstage_learner.algorithms.ppo.settings import PPOSettings
from onstage_learner.models.distributions import Gaussian
from onstage_learner.models.networks import Critic, PolicyNetwork
from onstage_learner.models.optimizer import Adam
from onstage_learner.models.quick_adam import DirectAdam
from onstage_learner.models.soap import Layer, Soap
from onstage_protos.runtime.errors import InputError

_MOST_INPUTS, _WIDEST_LAYER = 384, 128
"""For `auto`. SOAP's cost grows with the cube of a layer's size."""
_LARGEST_SIDE = 2048

# Multiples of `lr`, which suit SOAP at the values of `lr` that suit Adam. The critic has no trust
# region to stay in. The layer that gives a Gaussian's mean must move little beside the noise.
_POLICY_RATE, _MEAN_RATE, _CRITIC_RATE = 2.0, 0.6, 8.0


def make_optimizer(
    settings: PPOSettings, policy: PolicyNetwork, critic: Critic, weights: nn.Parameter | None
) -> Adam:
    """`weights` is the fast path's vector, or None if the networks have no fast path."""
    optimizer: Adam
    if weights is None:
        if settings.optimizer == "soap":
            raise InputError(
                "algo.optimizer=soap needs the built-in MLP, with no encoder and no memory. Use "
                "algo.optimizer=auto"
            )
        optimizer = DirectAdam([*policy.parameters(), *critic.parameters()], settings.momentum)
    elif _uses_soap(settings, policy, critic, weights):
        optimizer = _soap(settings, policy, critic, weights)
    else:
        optimizer = DirectAdam([weights], settings.momentum)
    optimizer.register_load_state_dict_pre_hook(_start_afresh_after_another)
    return optimizer


def _uses_soap(
    settings: PPOSettings, policy: PolicyNetwork, critic: Critic, weights: Tensor
) -> bool:
    ends = max(policy.normalizer.size, critic.normalizer.size, policy.head.size)
    widest = max(settings.hidden, default=0)
    if settings.optimizer == "auto":
        is_small = ends <= _MOST_INPUTS and widest <= _WIDEST_LAYER
        return weights.is_cpu and is_small and not settings.teacher  # Adam imitates sooner.
    if settings.optimizer == "soap" and max(ends, widest) > _LARGEST_SIDE:
        raise InputError(
            f"algo.optimizer=soap takes layers of up to {_LARGEST_SIDE} inputs and outputs, and "
            f"one has {max(ends, widest)}. Use algo.optimizer=auto"
        )
    return settings.optimizer == "soap"


def _soap(
    settings: PPOSettings, policy: PolicyNetwork, critic: Critic, weights: nn.Parameter
) -> Soap:
    rates: dict[Tensor, float] = dict.fromkeys(policy.parameters(), _POLICY_RATE)
    if isinstance(policy.head, Gaussian):
        rates |= dict.fromkeys(policy.body.layers()[-1], _MEAN_RATE)
    rates |= dict.fromkeys(critic.parameters(), _CRITIC_RATE)
    layers = [Layer(*layer) for layer in (*policy.body.layers(), *critic.body.layers())]
    return Soap(weights, layers, rates, settings.momentum)


def _start_afresh_after_another(
    own: Adam, state: dict[str, Tensor], prefix: str, *rest: Any
) -> None:
    """Adam can't use SOAP's state, nor SOAP Adam's."""
    was_soap = any(name.startswith(f"{prefix}sides.") for name in state)
    if was_soap != isinstance(own, Soap):
        for name in [name for name in state if name.startswith(prefix)]:
            del state[name]
        state.update(own.state_dict(prefix=prefix))
