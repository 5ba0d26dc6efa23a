"""The manifests, on a real API server with its controllers. `make test-kubernetes` runs these.

There is no kubelet here, so a test reports a pod's exit in its place.
"""

import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from cluster.control_plane import ACTORS, JOB, MANIFESTS, Cluster
from harness import until

both_variants = pytest.mark.parametrize("variant", [".", "gpu"], ids=["cpu", "gpu"])


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_control_plane()
        yield cluster


@pytest.fixture
def cluster(control_plane):
    """In a new namespace, at the `restricted` Pod Security level."""
    name = control_plane.namespace = f"test-{secrets.token_hex(4)}"
    control_plane.kubectl("create", "namespace", name)
    levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    control_plane.kubectl("label", "namespace", name, *levels)
    control_plane.until(
        lambda: control_plane.get("serviceaccounts")["items"], "the namespace's account"
    )
    return control_plane


def first_pod(cluster, component):
    return cluster.until(lambda: cluster.pods(component), f"the {component}'s pod")[0]


def report_exit(cluster, pod, code, conditions=()):
    long_ago = "2020-01-01T00:00:00Z"  # So that the Job's back-off is over.
    ended = {"exitCode": code, "finishedAt": long_ago}
    container = {"name": "learner", "state": {"terminated": ended}}
    status = {
        "phase": "Failed" if code else "Succeeded",
        "conditions": [{"type": name, "status": "True"} for name in conditions],
        "containerStatuses": [container],
    }
    patch = json.dumps({"status": status})
    cluster.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "-p", patch)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("workingDir:", "workDir:", "unknown field"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity"),
    ],
)
def test_the_server_refuses_a_wrong_manifest(cluster, right, wrong, complaint):
    text = cluster.kubectl("kustomize", MANIFESTS).replace(right, wrong)
    done = cluster.run("apply", "--validate=strict", "--filename=-", stdin=text)
    assert done.returncode
    assert complaint in done.stderr


@both_variants
def test_the_pods_are_admitted_with_their_token_and_resources(cluster, variant):
    cluster.apply(MANIFESTS / variant)
    assert cluster.get("secrets")["items"] == []
    for component in ("learner", "actor"):
        pod = first_pod(cluster, component)
        assert pod["status"]["qosClass"] == "Guaranteed"
        (container,) = pod["spec"]["containers"]
        gpus = container["resources"]["requests"].get("nvidia.com/gpu")
        assert gpus == ("1" if variant == "gpu" else None)
        assert ("env.backend=mjx" in container["args"]) == bool(gpus and component == "learner")
        assert container["image"] == f"onstage-{component}:{'gpu' if gpus else 'cpu'}"

        variables = {variable["name"]: variable["value"] for variable in container["env"]}
        secret = volume_at(pod, Path(variables["ONSTAGE_TOKEN_FILE"]).parent)["secret"]
        assert secret["secretName"] == "onstage-token"
        assert not secret.get("optional")


def volume_at(pod, folder):
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    (name,) = (mount["name"] for mount in mounts if mount["mountPath"] == str(folder))
    return next(volume for volume in pod["spec"]["volumes"] if volume["name"] == name)


@both_variants
def test_the_learner_has_its_volume_and_probes_and_only_grpc_is_served(cluster, variant):
    cluster.apply(MANIFESTS / variant)
    pod = first_pod(cluster, "learner")
    (learner,) = pod["spec"]["containers"]
    claim = volume_at(pod, learner["workingDir"])["persistentVolumeClaim"]["claimName"]
    assert cluster.get("persistentvolumeclaim", claim)

    ports = {port["name"]: port["containerPort"] for port in learner["ports"]}
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        request = learner[probe]["httpGet"]
        assert request["path"] == "/healthz"
        assert f"--metrics=0.0.0.0:{ports[request['port']]}" in learner["args"]

    (service,) = cluster.get("services,ingresses")["items"]
    (port,) = service["spec"]["ports"]
    assert service["spec"]["type"] == "ClusterIP"
    assert f"--listen=0.0.0.0:{ports[port['targetPort']]}" in learner["args"]
    selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())
    (actor,) = first_pod(cluster, "actor")["spec"]["containers"]
    (served,) = cluster.get("pods", f"--selector={selector}")["items"]
    assert served["metadata"]["name"] == pod["metadata"]["name"]
    assert actor["args"] == ["actor", f"{service['metadata']['name']}:{port['port']}"]
    assert not {"startupProbe", "livenessProbe"} & actor.keys()


def test_actors_scale_and_a_second_apply_keeps_their_count(cluster):
    cluster.apply(MANIFESTS)
    for count in (5, 2):
        cluster.kubectl("scale", ACTORS, f"--replicas={count}")
        cluster.until(lambda n=count: len(cluster.pods("actor")) == n, f"{count} actors")
    cluster.apply(MANIFESTS)
    assert cluster.get(ACTORS)["spec"]["replicas"] == 2


@pytest.mark.parametrize(
    ("code", "outcome"),
    [(0, ("Complete", "CompletionsReached")), (2, ("Failed", "PodFailurePolicy"))],
)
def test_a_finished_run_and_a_bad_setting_each_end_the_job(cluster, code, outcome):
    cluster.apply(MANIFESTS)
    report_exit(cluster, first_pod(cluster, "learner"), code)
    assert cluster.until(cluster.outcome, "the Job to end") == outcome
    assert len(cluster.pods("learner")) == 1


@pytest.mark.parametrize(
    ("code", "conditions", "failures"), [(143, [], 0), (137, ["DisruptionTarget"], 0), (1, [], 1)]
)
def test_a_stopped_learner_is_replaced_and_only_a_crash_counts(cluster, code, conditions, failures):
    cluster.apply(MANIFESTS)
    report_exit(cluster, first_pod(cluster, "learner"), code, conditions)
    cluster.until(lambda: len(cluster.pods("learner")) == 2, "another learner")
    assert cluster.get(JOB)["status"].get("failed", 0) == failures


FAKE_LEARNER = """
import signal, sys, time
from pathlib import Path

def save(*_):
    time.sleep(0.5)
    Path("saved").touch()
    sys.exit(0)

signal.signal(signal.SIGTERM, save)
Path(sys.argv[2]).write_text("resumed" if Path("saved").exists() else "new")
time.sleep(float(sys.argv[3]))
sys.exit(int(sys.argv[4]))
"""


@pytest.fixture
def start_container(tmp_path):
    """Runs the Job's own command, around a learner that exits with `code` after `seconds`."""
    job = yaml.safe_load((MANIFESTS / "base" / "learner.yaml").read_text())
    command = job["spec"]["template"]["spec"]["containers"][0]["command"]
    (tmp_path / "onstage").write_text(f"#!{sys.executable}{FAKE_LEARNER}")
    (tmp_path / "onstage").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    return lambda marker, seconds, code: subprocess.Popen(
        [*command, marker, str(seconds), str(code)], env=env
    )


@pytest.mark.parametrize("code", [0, 1, 2])
def test_the_container_exits_as_its_learner_does(start_container, code):
    assert start_container("a marker", 0, code).wait(30) == code
    assert Path("a marker").exists()


def test_sigterm_lets_the_learner_save_before_the_next_starts_and_exits_143(start_container):
    first = start_container("first", 20, 0)
    until(Path("first").exists)
    second = start_container("second", 0, 0)
    for _ in range(2):
        first.terminate()
        time.sleep(0.1)
    assert first.wait(30) == 143
    assert Path("saved").exists()
    assert second.wait(30) == 0
    assert Path("second").read_text() == "resumed"
