"""The arguments that several commands take."""

from typing import Annotated, Any

from typer import Argument, Option


def option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


Words = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as env.backend=mjx.")
]
Token = Annotated[
    str | None, option("T", "The secret that a learner and its actors share. Or set ONSTAGE_TOKEN.")
]
TlsCert = Annotated[str | None, option("FILE", "Your own TLS certificate, with its chain.")]
TlsKey = Annotated[str | None, option("FILE", "The certificate's key, if in a separate file.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
DeviceFile = Annotated[str | None, option("FILE", "A YAML file with a `device:` section.")]


def with_device_file(words: list[str], file: str | None) -> dict[str, Any]:
    from onstage.config.sources import read_device
    from onstage.config.yaml_text import read_words
    from onstage_protos.runtime.folders import user_path

    return read_device(user_path(file), read_words(words)) if file else read_words(words)
