"""`onstage robot`: shows how Onstage reads a legged robot's file."""

import json
from typing import Any

from onstage.config.sources import resolve, sections
from onstage.config.yaml_text import read_words
from onstage_envs.physics.opengl import choose_opengl
from onstage_envs.registry import overlay_env
from onstage_envs.tasks.legged.settings import LeggedSettings
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import require_writable, user_path


def show_robot(what: str, words: list[str], picture: str | None, as_json: bool) -> None:
    path = picture and require_writable(user_path(picture), "a picture", [".png", ".jpg"])
    changes = sections(read_words(words), allowed=("env",)).get("env", {})
    if what.lower().endswith((".yaml", ".yml")):
        settings = resolve(what, {"env": changes}).env
    else:
        settings = overlay_env(resolve("joystick", {}).env.model_dump(), changes | {"robot": what})
    if not isinstance(settings, LeggedSettings):
        raise InputError(
            f"`onstage robot` needs a legged task such as joystick, but env.id is '{settings.id}'"
        )
    if path:
        choose_opengl()  # Before MuJoCo is imported.
    from onstage_envs.tasks.legged import report

    task: Any = settings.task()
    facts = report.facts(task)
    print(json.dumps(facts) if as_json else "\n".join(report.as_lines(facts)), flush=True)
    if path:
        report.draw(task.robot).save(path)
