"""Validates a policy before a device runs it: its spaces must fit, and its outputs be finite."""

import numpy as np

from onstage_actors.evaluation.play import require_fit
from onstage_actors.policy.inference import Network
from onstage_protos.data.observations import Observations
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError


def validate_policy(policy: PolicyData, spec: EnvSpec, recent: Observations) -> str:
    """Why the device must not run the policy, or "". It is tried on the `recent` observations."""
    try:
        require_fit(policy, spec)
        network = Network(policy)
        out = network.forward(policy.weights, recent)
    except InputError as error:
        return str(error)
    with np.errstate(all="ignore"):
        drawn = network.head.sample(np, policy.weights, out, np.random.default_rng(0))
    finite = all(np.isfinite(array).all() for array in (out, *drawn))
    return "" if finite else "it gives NaN or infinity for the device's recent observations"
