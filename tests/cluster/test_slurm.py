"""A real Slurm on one machine, in a network namespace that reaches nothing else."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pytest

from harness import ONSTAGE, latest, record, run, succeed, until

ADDRESS = "192.0.2.1"
CONFIG = """\
ClusterName=test
SlurmctldHost={host}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr={address} CPUs=4
PartitionName=main Nodes=ALL Default=YES PriorityTier=2 PreemptMode=OFF
PartitionName=spare Nodes=ALL PriorityTier=1
"""

pytestmark = pytest.mark.skipif(
    os.geteuid() or not all(map(shutil.which, ("slurmctld", "munged", "ip", "nsenter"))),
    reason="needs root, slurm-wlm and iproute2",
)


@pytest.fixture
def slurm(monkeypatch):
    """Runs a command beside the cluster, and gives its output."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hold = ["unshare", "-n", "sh", "-c", "echo; cat"]
        holder = stack.enter_context(subprocess.Popen(hold, stdin=-1, stdout=-1))
        holder.stdout.readline()
        enter = ["nsenter", "-t", str(holder.pid), "-n"]
        wire = f"ip link add one type veth peer name two && ip addr add {ADDRESS}/24 dev one"
        up = " && ".join(f"ip link set {name} up" for name in ("lo", "one", "two"))
        succeed("sh", "-c", f"{wire} && {up}", program=enter)

        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIG.format(host=host, address=ADDRESS, folder=folder))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        (folder / "munge.key").write_bytes(os.urandom(64))

        def serve(*command):
            daemon = stack.enter_context(subprocess.Popen([*enter, *command]))
            stack.callback(daemon.terminate)

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        serve("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists, "munged")
        serve("slurmctld", "-D")
        serve("slurmd", "-D")
        until(lambda: "idle" in run("sinfo", program=enter).stdout, "the node")

        def do(*command):
            return succeed(*command, program=enter).stdout

        stack.callback(until, lambda: not do("squeue", "-h"), "the jobs to end")
        stack.callback(do, "scancel", "--me")
        yield do


def test_a_run_outlasts_preemption_and_its_time_limit_and_leaves_no_job_behind(slurm):
    run_dir = Path("a run's folder")
    jobs = ["--cpus", 2, "--actor-jobs", 2, "--actor-cpus", 1, "--actor-sbatch=--partition=spare"]
    said = slurm(*ONSTAGE, "slurm", "toy_envs:Aim", "run.steps=null", "--run-dir", run_dir, *jobs)
    job = said.split()[2].rstrip(".")

    def actors():
        with contextlib.suppress(AssertionError):
            rows = json.loads(slurm(*ONSTAGE, "status", run_dir, "--json"))["actors"]
            return [row["state"] for row in rows]
        return []

    def learns_with(count):
        until(lambda: actors().count("connected") == count, f"{count} actors")
        updates = latest(run_dir, "updates")
        until(lambda: latest(run_dir, "updates") > updates + 2, "updates")

    learns_with(2)  # One for each job's core, though the machine has more.
    assert record(run_dir)["actors_join_at"].startswith(ADDRESS)

    urgent = slurm("sbatch", "--parsable", "--wrap", "sleep 600").strip()
    learns_with(1)
    slurm("scancel", urgent)
    learns_with(2)
    assert sorted(actors()) == ["connected", "connected", "left"]

    steps = latest(run_dir, "env_steps")
    slurm("scancel", "--batch", "--signal=USR1", job)  # As Slurm does before the time limit.
    until(lambda: record(run_dir)["starts"] == 2, "the requeued learner")
    assert latest(run_dir, "env_steps") >= steps
    learns_with(2)

    slurm("scancel", job)
    until(lambda: not slurm("squeue", "-h"), "the jobs to end")
    assert (run_dir / "policy.safetensors").exists()
    secret = (run_dir / "secrets" / "token").read_text().strip()
    outputs = [Path(f"slurm-{job}.out"), *(run_dir / "logs").iterdir()]
    assert not [file for file in outputs if secret in file.read_text()]


def test_a_run_that_finishes_ends_its_actors_and_a_bad_partition_is_refused_at_once(slurm):
    submit = partial(slurm, *ONSTAGE, "slurm", "CartPole-v1", "--cpus", 2, "--actor-cpus", 1)
    with pytest.raises(AssertionError, match="failed for the actors' jobs"):
        submit("--actor-sbatch=--partition=none")
    assert not slurm("squeue", "-h")

    submit("--actor-jobs", 3, "--steps", 20000, "--run-dir", "run")  # One has no room, and waits.
    until(lambda: not slurm("squeue", "-h"), "the jobs to end")
    assert latest("run", "env_steps") >= 20000
