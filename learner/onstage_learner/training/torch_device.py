"""Which device the learner trains on."""

import logging

import torch

from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.learner")


def choose_device(name: str) -> torch.device:
    """For `run.device`. `auto` and `cuda` take the first GPU that torch can really compute on."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    count, index = torch.cuda.device_count(), None if name == "auto" else torch.device(name).index
    if (index or 0) >= count:
        raise InputError(f"run.device is '{name}', but torch sees {count} GPUs")
    faults = []
    for candidate in range(count) if index is None else [index]:
        device = torch.device("cuda", candidate)
        try:
            _compute_on(device)
        except RuntimeError as error:
            reason = str(error).strip().partition("\n")[0]
            faults.append(f"{device} fails with '{reason}'")
        else:
            return device
    cause = (
        f"{'; '.join(faults)}. This torch, {torch.__version__}, has kernels for "
        f"{' '.join(torch.cuda.get_arch_list()) or 'no GPU'}; https://pytorch.org has other builds"
    )
    if name != "auto":
        raise InputError(f"run.device is '{name}', but {cause}")
    log.warning("Using the CPU, because %s.", cause)
    return torch.device("cpu")


def device_of_rank(name: str, local_rank: int) -> torch.device:
    """With several ranks on GPUs each has its own, counted from the one that `run.device` names."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = local_rank + (0 if name == "auto" else torch.device(name).index or 0)
    if index >= (count := torch.cuda.device_count()):
        raise InputError(
            f"each rank needs a GPU of its own, and torch sees {count}. Lower --learners, or set "
            "run.device=cpu"
        )
    return choose_device(f"cuda:{index}")


def _compute_on(device: torch.device) -> None:
    """Torch calls a GPU available even if it has no kernels for it. Only running some tells."""
    ones = torch.ones(2, 2, device=device)
    (ones @ ones).sum().item()
