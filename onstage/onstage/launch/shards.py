"""`onstage replay`, and the shards that `--replay` names."""

import re
import shlex
import time
from collections.abc import Sequence

from onstage.launch import console
from onstage.launch.signals import stop_on_signals
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Certificate, Identity
from onstage_protos.rpc.ports import from_afar
from onstage_protos.rpc.tokens import Token, check_token
from onstage_protos.runtime.errors import InputError, require_extra
from onstage_protos.runtime.folders import state_folder

MAX_SHARDS = 64
REPLAY_MODULES = ("cryptography", "grpc_health", "grpc_reflection")


def is_setting(word: str) -> bool:
    """Whether a word is `key=value`, and not a shard's address whose token holds an `=`."""
    return bool(re.match(r"\w+\.[\w.]+=", word)) or ("=" in word and "@" not in word)


def read_shards(
    named: Sequence[str], token: Token | None, listen: Address | None, flag: str = "--replay"
) -> dict[Address, Token | None]:
    """Parses `TOKEN@HOST:PORT` words. A plain `HOST:PORT` gets the learner's own token."""
    shards: dict[Address, Token | None] = {}
    for text in named:
        own, _, where = text.rpartition("@")
        if "@" in own:
            raise InputError(f"{flag} needs spaces between its addresses")
        address = Address.parse_remote(where)
        if address in shards:
            raise InputError(f"{flag} names {address} twice")
        if (address.is_loopback or address.is_everywhere) and listen and not listen.is_loopback:
            raise InputError(
                f"actors on other machines could not find the shard at {address}. Name it by "
                "an address that they can reach"
            )
        if own:
            shards[address] = check_token(own)
        else:  # Without the pin, which is of the learner's certificate.
            shards[address] = Token(token.secret) if token else None
    if len(shards) > MAX_SHARDS:
        raise InputError(f"{flag} names {len(shards)} addresses, and the limit is {MAX_SHARDS}")
    return shards


def run_shard(listen: str, token: str | None, tls_cert: str | None, tls_key: str | None) -> None:
    """Returns on Ctrl-C."""
    address, given = Address.parse(listen), check_token(token)
    require_extra("replay", "A shard", *REPLAY_MODULES)
    identity = Identity(given, Certificate.given(tls_cert, tls_key))

    from onstage_replay.reverb.environment import ensure_python, reverb_runs_here
    from onstage_replay.sharding.shard import serving_shard

    folder = state_folder() / f"replay-{address.port}"
    folder.mkdir(parents=True, exist_ok=True)
    identity = identity.to_listen_on(address, folder / "secrets")
    if reverb_runs_here():
        ensure_python()
    with (
        console.logging_to_terminal(),
        stop_on_signals() as stop,
        serving_shard(address, identity, folder / "reverb.log") as address,
    ):
        made = f"{identity.token.reveal()}@" if identity.token and not given else ""
        also = ", and the same token" if given else ""
        console.say(
            f"Give the learner: --replay {shlex.quote(f'{made}{from_afar(address)}')}{also}"
        )
        while not stop.is_set():
            time.sleep(0.1)
