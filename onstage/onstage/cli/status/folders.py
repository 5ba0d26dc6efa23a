"""`onstage status` of a folder, in place of an address."""

import json
from pathlib import Path

from onstage.api.experiments.seed_folder import SeedFolder
from onstage.api.experiments.summary import describe, is_in_use, summarize
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.ports import from_here
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.text import printable


def print_seeds(path: Path, as_json: bool) -> bool:
    """Returns whether it is a folder of seeds."""
    if not (folder := SeedFolder(path)).exists:
        return False
    summary = summarize(folder)
    if as_json:
        print(json.dumps(summary))
        return True
    print("\n".join(describe(summary)))
    for seed, row in summary["seeds"].items():
        if row["error"]:
            print(printable(f"Seed {seed} failed: {row['error']}"))
    return True


def address_of_run(path: Path) -> str:
    """Only while a learner has the folder: afterwards the port may be another program's."""
    if not (folder := RunFolder(path)).holds_a_run:
        raise InputError(f"{path} is neither a run folder nor a folder of seeds")
    if not (is_in_use(path) and (address := folder.read_record().get("metrics"))):
        raise OnstageError(f"no learner is running in {path}")
    return str(from_here(Address.parse(str(address))))
