"""The gradient step of dqn.py with the backward pass written out, for a network with no encoder.

dqn.py defines the algorithm, and a test holds these gradients equal to autograd's. A name such as
`at_q` is the gradient of the loss with respect to `q`.
"""

from functools import cached_property

import torch

from onstage_learner.algorithms.off_policy.algorithm import Learned
from onstage_learner.algorithms.off_policy.backprop import Backprop, Layer
from onstage_learner.algorithms.q_learning.dqn import DQN, Batch
from onstage_learner.algorithms.q_learning.settings import DQNSettings
from onstage_learner.models.optimizer import Adam
from onstage_learner.models.quick_adam import VectorAdam
from onstage_learner.ops.action_values import best_action, q_learning_target
from onstage_protos.data.specs import EnvSpec


def build(
    settings: DQNSettings, spec: EnvSpec, generator: torch.Generator, device: torch.device
) -> DQN:
    kind = DQN if settings.encodes(spec.observations["policy"]) else FastDQN
    return kind(settings, spec, generator, device)


class FastDQN(DQN):
    def make_optimizer(self) -> Adam:
        return VectorAdam(self.policy.parameters())

    @cached_property
    def _network(self) -> Backprop:
        return Backprop(self.policy.network.body)

    @cached_property
    def _target(self) -> Backprop:
        return Backprop(self.target.network.body)

    @torch.inference_mode()
    def learn(self, batch: Batch, lr: float) -> Learned:
        settings, values, count = self.settings, self.policy.network.values, len(batch.obs)

        # One pass of the network serves both observations.
        inputs = torch.cat([batch.obs, batch.next_obs]) if settings.double else batch.obs
        out, trace = self._network.forward(inputs[None])
        all_q = values(out[0])
        next_q = values(self._target.forward(batch.next_obs[None])[0][0])
        next_action = best_action(all_q[count:] if settings.double else next_q, batch.next_allowed)
        target = q_learning_target(batch.reward, batch.discount, next_q, next_action)
        q = all_q[:count].gather(1, batch.action).squeeze(1)
        td_error = q - target

        weighted = td_error * batch.weight
        at_q = (weighted * (2 / count))[:, None]
        at_out = torch.zeros_like(out[0, :count]).scatter_(1, batch.action, at_q)
        if settings.dueling:
            at_out.sub_(at_q, alpha=1 / all_q.shape[1])
            at_out[:, -1:] = at_q
        trace = [Layer(layer.inputs[:, :count], layer.weight) for layer in trace]
        gradient = self._network.parameter_gradient(trace, at_out[None])
        self.optimizer.step(gradient, lr, settings.max_grad_norm)

        self.move_target()
        return Learned(td_error, {"critic_loss": weighted * td_error, "q": q})
