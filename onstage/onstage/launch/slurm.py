"""A run as Slurm jobs: one for the learner, which submits an array of them for its actors."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onstage_protos.rpc.channels import MAX_ACTORS
from onstage_protos.runtime.errors import InputError, OnstageError

_WARNING_SECONDS = 90
"""Slurm may send the signal up to a minute sooner than this before a job's time limit."""

_SHAPE_OPTIONS = ("--array", "--nodes", "--ntasks", "--ntasks-per-node", "--wrap")

_KEEP_RUNNING = """\
# Near its time limit the job stops cleanly, and goes back in the queue.
trap 'out_of_time=1; kill -TERM $child' USR1
trap 'kill -TERM $child' TERM
{command} &
child=$!
while wait $child; status=$?; kill -0 $child 2>/dev/null; do :; done
"""
_REQUEUE = """\
if [[ $out_of_time ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit $status
"""


@dataclass(frozen=True)
class Job:
    """What one job asks for. `options` are further words for sbatch."""

    cpus: int
    gpus: int
    options: Sequence[str]

    def header(self, name: str) -> str:
        options = [f"--job-name={name}", "--nodes=1", "--ntasks=1", f"--cpus-per-task={self.cpus}"]
        options += [f"--gres=gpu:{self.gpus}"] if self.gpus else []
        options += ["--requeue", "--open-mode=append", f"--signal=B:USR1@{_WARNING_SECONDS}"]
        lines = [f"#SBATCH {option}\n" for option in [*options, *map(_directive, self.options)]]
        return "#!/bin/bash\n" + "".join(lines)


def _directive(option: str) -> str:
    if not re.fullmatch(r'--[a-z][a-z-]*(=[^\n\r"\\]*)?', option):
        raise InputError(
            f"bad option for sbatch, {option!r}: write it as --name=value, with no quotation "
            "marks or backslashes in it"
        )
    name, _, value = option.partition("=")
    if name in _SHAPE_OPTIONS:
        raise InputError(f"sbatch's {name} can't be given: each job is one task, on one node")
    if re.search(r"\s--", value):
        raise InputError(f"bad option for sbatch, {option!r}: give each option by itself")
    return f'{name}="{value}"' if re.search(r"[\s#']", value) else option


def make_script(
    words: Sequence[str],
    actor_words: Sequence[str],
    run_dir: Path,
    learner: Job,
    actor: Job,
    actor_jobs: int,
) -> str:
    """The learner's batch script. It runs this Python, from the working folder.

    Args:
        words: for `onstage train`, with no --run-dir.
        actor_words: for `onstage actor`, after the run folder.
    """
    onstage = [sys.executable, "-m", "onstage"]
    name = "onstage-" + re.sub(r"[^\w.-]+", "-", run_dir.name, flags=re.ASCII)[:60]
    # Any --listen among `words` comes later, and so wins.
    command = [*onstage, "learner" if actor_jobs else "train", "--listen", "0.0.0.0:0", *words]
    script = learner.header(name) + f"\ncd {shlex.quote(str(Path.cwd()))} || exit\n"
    script += f"mkdir -p {shlex.quote(str(run_dir / 'logs'))} || exit\n\n"
    if actor_jobs:
        acting = shlex.join([*onstage, "actor", str(run_dir), *actor_words])
        of_actors = f"{actor.header(name)}{_KEEP_RUNNING.format(command=acting)}{_REQUEUE}"
        script += _submit_actors(name, of_actors, run_dir, actor_jobs)
    script += _KEEP_RUNNING.format(command=shlex.join([*command, "--run-dir", str(run_dir)]))
    return script + ("end_actors\n" if actor_jobs else "") + _REQUEUE


def _submit_actors(name: str, script: str, run_dir: Path, count: int) -> str:
    if count > MAX_ACTORS:
        raise InputError(
            f"--actor-jobs is {count:,}, and a run supports at most {MAX_ACTORS:,} actors"
        )
    if "\\" in str(run_dir):
        raise InputError(f"Slurm can't write its logs in {run_dir}, which has a backslash in it")
    output = str(run_dir / "logs").replace("%", "%%") + "/slurm-actors-%a.log"
    return f"""\
# The actors find the learner's address and token in the run folder.
actors={name}-actors-$SLURM_JOB_ID
end_actors() {{ scancel --me --name="$actors"; }}
end_actors  # Those of a start that was killed.
env -u CUDA_VISIBLE_DEVICES sbatch --job-name="$actors" --array=1-{count} \\
  --output={shlex.quote(output)} <<'END_OF_ACTORS' || exit
{script}END_OF_ACTORS

"""


def submit(script: str) -> str:
    """Returns the job's id."""
    return _sbatch(script, "the learner's job", "--parsable").strip().partition(";")[0]


def check_actors_job(job: Job, count: int) -> None:
    """Asks Slurm now whether it would take the actors, who are submitted only later."""
    _sbatch(job.header("onstage"), "the actors' jobs", "--test-only", f"--array=1-{count}")


def _sbatch(script: str, what: str, *options: str) -> str:
    if not shutil.which("sbatch"):
        raise InputError(
            "sbatch was not found. Run this command on a Slurm login node, or use --print to see "
            "the script"
        )
    done = subprocess.run(["sbatch", *options], input=script, capture_output=True, text=True)
    if done.returncode:
        raise OnstageError(f"sbatch failed for {what}: {' '.join(done.stderr.split())}")
    return done.stdout
