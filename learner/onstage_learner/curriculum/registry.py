"""The curriculum that each `curriculum.name` stands for."""

from onstage_learner.curriculum.accel import Accel
from onstage_learner.curriculum.curriculum import Curriculum
from onstage_learner.curriculum.learnability import Learnability
from onstage_learner.settings import CurriculumSettings
from onstage_protos.data.spaces import Array

_KINDS: dict[str, type[Curriculum]] = {"learnability": Learnability, "accel": Accel}


def make_curriculum(
    settings: CurriculumSettings, seed: list[int], saved: Array | None
) -> Curriculum:
    return _KINDS.get(settings.name, Curriculum)(settings, seed, saved)
