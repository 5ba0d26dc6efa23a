"""All that programs may rely on, read from the code. Running this file stores it."""

import inspect
from pathlib import Path

import typer.main

import onstage
from onstage.cli import app
from onstage.config.sources import SECTIONS, presets, resolve
from onstage_envs import registry
from onstage_learner import algorithms
from onstage_learner.feed import Feed
from onstage_learner.monitoring.prometheus import METRICS
from onstage_protos.v1 import learner_pb2, population_pb2, replay_pb2, snippet_ppo_pb2

STORED = Path(__file__).with_name("samples") / "interface.txt"
PROTOCOL = learner_pb2, replay_pb2, population_pb2, snippet_ppo_pb2
METHODS = {
    "Adam": "__init__ minimize",
    "Algorithm": "__init__ update columns minibatches",
    "AlgorithmSettings": "tables snippets_per_update build lr_at",
    "Callback": "on_metrics on_evaluation on_checkpoint",
    "Driver": "read write reset safe_stop",
    "Feed": "sample await_new draw",
    "MLP": "__init__",
    "Outcome": "__new__",
    "Policy": "__call__ step",
    "PolicyNetwork": "__init__ observe log_prob",
    "Run": "__init__",
    "Sample": "__new__",
    "Table": "queue",
    "Task": "observe judge spawn begin figures",
}


def commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, [f for p in command.params for f in p.opts if f.startswith("--")]


def parameters(function):
    """Each with its place, if it can be given by that, and whether it is needed."""
    for i, each in enumerate(inspect.signature(function).parameters.values()):
        place = f"{i}:" * (each.kind is each.POSITIONAL_OR_KEYWORD)
        yield place + each.name + "?" * (each.default is not each.empty)


def functions():
    for name in onstage.__all__:
        if inspect.isfunction(found := getattr(onstage, name)):
            yield name, found
    for name, methods in METHODS.items():
        owner = Feed if name == "Feed" else getattr(onstage, name)
        yield from ((f"{name}.{method}", getattr(owner, method)) for method in methods.split())


def settings():
    plain = resolve("Pendulum-v1", {})
    yield from ((section, type(getattr(plain, section))) for section in SECTIONS)
    yield from ((f"env {name}", registry.settings_class(name)) for name in registry.BUILT_IN)
    yield "env atari", type(resolve("atari", {}).env)
    yield from ((f"algo {name}", algorithms.settings_class(name)) for name in algorithms.ALGORITHMS)


def protocol():
    for file in (module.DESCRIPTOR for module in PROTOCOL):
        for service in file.services_by_name.values():
            calls = [f"{m.name}({m.input_type.name}):{m.output_type.name}" for m in service.methods]
            yield service.full_name, calls
        messages, enums = (
            [*file.message_types_by_name.values()],
            [*file.enum_types_by_name.values()],
        )
        for message in messages:
            messages += message.nested_types
            enums += message.enum_types
            kinds = [getattr(f.message_type, "name", f.type) for f in message.fields]
            fields = zip(message.fields, kinds, strict=True)
            yield (
                message.full_name,
                [f"{f.number}:{f.name}:{k}{'[]' * f.is_repeated}" for f, k in fields],
            )
        for enum in enums:
            yield enum.full_name, [f"{value.number}:{value.name}" for value in enum.values]


def as_text():
    groups = {
        "python": onstage.__all__,
        **{f"python {name}": parameters(function) for name, function in functions()},
        **{f"command {name}": flags for name, flags in commands()},
        "presets": presets(),
        **{f"settings {name}": kind.model_fields for name, kind in settings()},
        "metrics": [key for key, *_ in METRICS],
        **{f"grpc {name}": parts for name, parts in protocol()},
    }
    return "".join(" ".join([group, "=", *items]) + "\n" for group, items in groups.items())


def promises(text):
    lines = (line.partition(" =") for line in text.splitlines())
    return {(group, item) for group, _, items in lines for item in ("", *items.split())}


if __name__ == "__main__":
    if broken := promises(STORED.read_text()) - promises(as_text()):
        raise SystemExit(f"Programs may rely on these, which have gone: {sorted(broken)}")
    STORED.write_text(as_text())
