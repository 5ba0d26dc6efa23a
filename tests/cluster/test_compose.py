"""The images and the compose file, on a real Docker engine. `make test-cluster` runs these."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import ROOT, free_address, get, run, succeed, unaccounted, until
from onstage_learner.monitoring.metrics_log import flatten

DEPLOY, HERE = ROOT / "deploy", Path(__file__).parent
SERVICES = ("learner", "replay", "actor")


def docker(*words):
    return succeed(*words, program=["docker"]).stdout.strip()


class Project:
    """The compose file under a name, and on ports, of its own."""

    def __init__(self):
        plugin = run("compose", "version", program=["docker"]).returncode == 0
        self._program = ["docker", "compose"] if plugin else ["docker-compose"]
        self._program += ["-p", "onstage-test", "--profile", "monitoring"]
        self._program += ["-f", DEPLOY / "compose.yaml", "-f", HERE / "override.yaml"]
        names = ("", "WEB_", "REPLAY_", "PROMETHEUS_")
        self.ports = {f"ONSTAGE_{name}PORT": free_address().split(":")[1] for name in names}

    def run(self, *words, **variables):
        env = {**os.environ, **self.ports, "PROMETHEUS": shutil.which("prometheus")}
        env |= {"ONSTAGE_SETTINGS": "run.steps=null", **variables}
        command = [*self._program, *words]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=1800)

    def __call__(self, *words, **variables):
        done = self.run(*words, **variables)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def containers(self, service):
        return json.loads(docker("inspect", *self("ps", "-q", service).split()))

    def get(self, port, route):
        try:
            return json.loads(get(f"127.0.0.1:{self.ports[f'ONSTAGE_{port}_PORT']}", route))
        except OSError:
            return None

    def reaches(self, condition):
        def check():
            now = self.get("WEB", "/api/status")
            assert not (now and unaccounted(flatten(now)))
            return now and condition(now) and now

        try:
            return until(check)
        except AssertionError:
            print(self("logs", "--tail=30"))
            raise

    def learns_more(self, actors):
        def connected(now):
            return [row["state"] for row in now["actors"]].count("connected")

        before = self.reaches(lambda now: connected(now) == actors)["updates"]
        return self.reaches(lambda now: now["updates"] > before + 5)


@pytest.fixture(scope="module")
def built():
    """Its images are left for the next time, and take some 6 GB."""
    project = Project()
    project("down", "--volumes")  # What an interrupted test left.
    project("build")
    return project


@pytest.fixture
def compose(built):
    yield built
    built("down", "--volumes", "--timeout", "5")


def test_up_learns_scales_outlives_kills_and_keeps_the_run(compose):
    compose("up", "-d", *SERVICES, "prometheus")
    compose.reaches(lambda now: (now["episode_return"] or 0) > 500)
    until(
        lambda: (
            "learner:7601"
            in str(compose.get("PROMETHEUS", "/api/v1/query?query=onstage_updates_total"))
        )
    )
    for service in (*SERVICES, "prometheus"):
        until(lambda s=service: compose.containers(s)[0]["State"]["Health"]["Status"] == "healthy")
        ports = compose.containers(service)[0]["NetworkSettings"]["Ports"].values()
        assert {bound["HostIp"] for port in ports for bound in port or ()} <= {"127.0.0.1"}

    ids = {service: compose.containers(service)[0]["Id"] for service in SERVICES}
    for service, container in ids.items():
        assert docker("exec", container, "id", "-u") == "1000"
        packages = docker("exec", container, "ls", "/opt/venv/lib/python3.11/site-packages").split()
        assert ("torch" in packages) == (service == "learner")

    compose("up", "-d", "--scale", "actor=3", *SERVICES)
    before = compose.learns_more(actors=3)
    assert before["policy_version"] < 2 * 10**9

    # From inside, since the engine takes `docker kill` for a wish that it stay down.
    for service, container in reversed(ids.items()):
        run("exec", container, "sh", "-c", "kill -9 -1", program=["docker"])
        until(lambda c=container: docker("inspect", "-f", "{{.RestartCount}}", c) == "1", service)
        if service == "actor":
            compose.reaches(lambda now: len(now["actors"]) == 4)
        after = compose.learns_more(actors=3)
    assert after["policy_version"] > 2 * 10**9
    assert after["episode_return"] > 500

    token = docker("exec", ids["learner"], "cat", "/secrets/token")
    assert len(token) == 32
    assert token not in compose("logs") + docker("inspect", *ids.values())
    compose("down")
    scored = compose("run", "--rm", "-T", "--no-deps", "learner", "eval", "halfcheetah", "--json")
    assert json.loads(scored)["return_mean"] > 500


def test_one_variable_picks_a_preset_and_another_lets_a_machine_in(compose, start):
    assert compose.run("up", "-d", *SERVICES, ONSTAGE_PRESET="hoper").returncode
    assert "hopper" in compose("logs", "setup")
    assert compose.run("up", "-d", *SERVICES, ONSTAGE_SETTINGS="algo.lrr=1").returncode
    assert "'algo.lr'" in compose("logs", "setup")

    # The engine's bridge is an address of this machine that no other machine reaches.
    host = json.loads(docker("network", "inspect", "bridge"))[0]["IPAM"]["Config"][0]
    host = host.get("Gateway") or host["Subnet"].replace(".0/16", ".1")
    chosen = {
        "ONSTAGE_PRESET": "dash",
        "ONSTAGE_SETTINGS": "env.level=three-spikes run.seconds=600",
    }
    compose("up", "-d", *SERVICES, ONSTAGE_HOST=host, **chosen)
    assert compose.learns_more(actors=1)["run"] == "dash"
    token = compose("exec", "-T", "learner", "cat", "/secrets/token")
    address = f"{host}:{compose.ports['ONSTAGE_PORT']}"
    start("actor", address, "--processes", 1, ONSTAGE_TOKEN=token)
    compose.learns_more(actors=2)
    compose("stop", "actor")
    compose.learns_more(actors=1)


def test_the_gpu_override_fits_the_compose_file(built):
    services = yaml.safe_load(built("-f", DEPLOY / "compose.gpu.yaml", "config"))["services"]
    with_gpu = [name for name, service in services.items() if "nvidia" in str(service)]
    assert sorted(with_gpu) == ["actor", "learner"]
    # The learner sizes the envs with the batch, so the actor must not have sizes of its own.
    assert "=" not in str(services["actor"]["command"])


def test_the_override_launches_a_population(compose):
    files = "-f", DEPLOY / "compose.population.yaml"
    compose(*files, "up", "-d", "learner", ONSTAGE_PRESET="cartpole", ONSTAGE_POPULATION="2")
    compose.reaches(
        lambda now: [bool(member["score"]) for member in now["population"]] == [True] * 2
    )
