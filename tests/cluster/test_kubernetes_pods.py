"""The manifests, with real pods on a node of one machine. `make test-kubernetes-pods` runs this."""

import json
import os

import pytest

from cluster.control_plane import ACTORS, JOB, MANIFESTS, Cluster
from cluster.node import add_volume, host_folders, start_node
from harness import get, latest, record

pytestmark = pytest.mark.skipif(
    "ONSTAGE_TEST_NODE" not in os.environ, reason="a kubelet is only started under isolated.sh"
)

SERVICE_ADDRESS = "10.96.0.76"


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.start_control_plane()
        start_node(cluster)
        yield cluster
        print(cluster.run("get", "pods,events").stdout)
        print(cluster.run("logs", "--selector=app.kubernetes.io/name=onstage", "--prefix").stdout)


def overlay(cluster, *settings):
    """CartPole in small pods, with this machine's Python, and a hosts file in place of DNS."""

    def add(path, value):
        return {"op": "add", "path": f"/spec/template/spec/{path}", "value": value}

    resources = {"requests": {"cpu": "100m", "memory": "100Mi"}, "limits": {"memory": "2Gi"}}
    resources["limits"]["cpu"] = "1"
    both = [
        add("containers/0/resources", resources),
        add("hostAliases", [{"ip": SERVICE_ADDRESS, "hostnames": ["onstage-learner"]}]),
    ]
    for i, (inside, outside) in enumerate(host_folders().items()):
        mount = {"name": f"host-{i}", "mountPath": inside, "readOnly": True}
        both.append(add("containers/0/volumeMounts/-", mount))
        both.append(add("volumes/-", {"name": f"host-{i}", "hostPath": {"path": outside}}))
    words = [
        add("containers/0/args/0", "cartpole") | {"op": "replace"},
        add("containers/0/args/1", "--run-dir=cartpole") | {"op": "replace"},
        *(add("containers/0/args/-", setting) for setting in settings),
    ]
    patches = {
        "Job": both + words,
        "Deployment": both,
        "Service": [{"op": "add", "path": "/spec/clusterIP", "value": SERVICE_ADDRESS}],
    }
    kustomization = {
        "resources": [os.path.relpath(MANIFESTS, cluster.folder / "overlay")],
        "patches": [{"target": {"kind": k}, "patch": json.dumps(p)} for k, p in patches.items()],
    }
    return cluster.write("overlay/kustomization.yaml", kustomization).parent


def ready_learner(cluster):
    def find():
        for pod in cluster.pods("learner"):
            is_ready = any(c["ready"] for c in pod["status"].get("containerStatuses", ()))
            if is_ready and "deletionTimestamp" not in pod["metadata"]:
                return pod
        return None

    return cluster.until(find, "a ready learner")


def learns_more(cluster, actors):
    """Returns the learner's status, once it has that many actors and has updated again."""
    address = f"{ready_learner(cluster)['status']['podIP']}:7601"

    def status():
        return json.loads(get(address, "/api/status"))

    def connected():
        return [row["state"] for row in status()["actors"]].count("connected")

    cluster.until(lambda: connected() == actors, f"{actors} actors")
    before = status()["updates"]
    cluster.until(lambda: status()["updates"] > before + 2, "more updates")
    return status()


def test_a_run_trains_scales_outlives_its_pods_and_stays_finished(cluster):
    run_dir = add_volume(cluster) / "cartpole"
    token = cluster.make_token()

    cluster.apply(overlay(cluster, "algo.lrr=1"))
    assert cluster.until(cluster.outcome, "the Job to fail") == ("Failed", "PodFailurePolicy")
    assert len(cluster.pods("learner")) == 1
    assert "Did you mean 'algo.lr'?" in cluster.kubectl("logs", JOB)

    # With no periodic checkpoint, a run can resume only from what it saved on SIGTERM.
    cluster.kubectl("delete", JOB)
    cluster.apply(overlay(cluster, "run.steps=null", "run.checkpoint_seconds=3600"))
    learns_more(cluster, actors=1)
    cluster.kubectl("scale", ACTORS, "--replicas=2")
    before = learns_more(cluster, actors=2)
    assert token not in cluster.kubectl("logs", JOB) + json.dumps(cluster.get("pods"))

    for stop in (lambda name: cluster.kubectl("delete", "pod", name), cluster.evict):
        stop(ready_learner(cluster)["metadata"]["name"])
        address = f"{ready_learner(cluster)['status']['podIP']}:7601"
        assert json.loads(get(address, "/api/status"))["updates"] >= before["updates"]
        before = learns_more(cluster, actors=2)
    assert record(run_dir)["starts"] == 3
    assert not cluster.get(JOB)["status"].get("failed")

    # The new Job starts while the old one's pod may still be saving.
    steps = before["env_steps"] + 10_000
    cluster.kubectl("delete", JOB)
    cluster.apply(finishing := overlay(cluster, f"run.steps={steps}"))
    assert cluster.until(cluster.outcome, "the run to finish") == ("Complete", "CompletionsReached")
    assert latest(run_dir, "env_steps") >= steps
    cluster.apply(finishing)
    assert [pod["status"]["phase"] for pod in cluster.pods("learner")] == ["Succeeded"]
    assert record(run_dir)["starts"] == 4

    actors = [pod["status"]["containerStatuses"][0] for pod in cluster.pods("actor")]
    assert [(actor["ready"], actor["restartCount"]) for actor in actors] == [(True, 0)] * 2
