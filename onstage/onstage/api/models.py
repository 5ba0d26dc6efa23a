"""A user's network from Python: giving its class to a run, and getting the trained module back."""

from typing import TYPE_CHECKING, Any

from onstage.api.env_names import import_path
from onstage.api.experiments.seed_folder import SeedFolder
from onstage.config.sources import Tree, read_algorithm, sections
from onstage.config.yaml_text import read_keywords
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.models.settings import CLASSES_GIVEN
from onstage_learner.population.entries import best_entry
from onstage_protos.runtime.errors import InputError, require_extra
from onstage_protos.runtime.folders import PathLike, user_path
from onstage_protos.runtime.settings import merge
from onstage_protos.runtime.user_code import from_any_folder

if TYPE_CHECKING:
    from onstage_learner.models.trained_model import TrainedModel


def with_model_named(tree: Tree) -> Tree:
    """Puts a name in place of a class given as `algo.model`, since settings are plain data."""
    algo = tree.get("algo")
    given = algo.get("model") if isinstance(algo, dict) else None
    if not callable(given):
        return tree
    if not isinstance(given, type):
        raise InputError(
            f"algo.model takes a class, not {given!r:.100}: the policy and each critic build their "
            "own instance. Put the class's arguments in algo.model_kwargs"
        )
    name = from_any_folder(import_path(given)) or f"__main__:{given.__name__}"
    CLASSES_GIVEN[name] = given
    return merge(tree, {"algo": {"model": name}})


def load_model(run_dir: PathLike, **overrides: Any) -> "TrainedModel":
    """Loads a trained policy as a `torch.nn.Module`, to inspect or fine-tune it.

    The module maps a batch of unnormalized observations to logits, or to the means of a Box's
    distribution. These outputs are not actions. To get actions, use `load_policy`.

    Args:
        run_dir: A run folder (for its newest checkpoint), a checkpoint file, or a population's
            folder (for its best member).
        **overrides: `algo` settings that name the run's code, as in `algo={"model": Encoder}`. You
            need them for a class from a notebook, or for somebody else's run.

    Returns:
        The module, in eval mode. Its `encoder` is the trained instance of your `algo.model` class.

    Raises:
        InputError: There is no checkpoint, the run uses code that you have not named, or the
            network's code computes something different than when it was saved.
    """
    require_extra("learner", "Loading a model", "torch", "grpc_health")
    import torch

    from onstage_learner.checkpoint.checkpoints import read_checkpoint
    from onstage_learner.models.encoders.graph import same_function
    from onstage_learner.models.trained_model import TrainedModel

    given = sections(with_model_named(read_keywords(overrides)), allowed=("algo",))
    path = user_path(run_dir)
    SeedFolder(path).refuse_as_one_run()
    if best := best_entry(path):
        path = best[0]
    checkpoint, folder = read_checkpoint(path), RunFolder.around(path)
    if not folder.config.exists():
        raise InputError(f"there is no {folder.config} to say how the model is built")
    settings = read_algorithm(folder.config, given)
    checkpoint.require_architecture(settings.architecture(), path)
    settings = settings.for_weights_of(checkpoint.policy)
    algorithm: Any = settings.build(checkpoint.spec, torch.Generator(), torch.device("cpu"))
    algorithm.restore(checkpoint.state)
    # The run's result may be a frozen average of the policy's weights.
    algorithm.policy.load_state_dict(algorithm.result().state_dict())
    has_encoder = settings.model != "mlp"
    if has_encoder and not same_function(algorithm.policy.export(), checkpoint.policy):
        raise InputError(
            f"algo.model={settings.model} computes another function than when {path} was saved. "
            "Restore the code and algo.model_kwargs that the run used, or use load_policy"
        )
    return TrainedModel(algorithm.policy)
