"""A real Kubernetes node that pulls no image. It must be started under isolated.sh."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from harness import ROOT
from onstage_replay.reverb.environment import ensure_python

NODE = "test-node"
SOCKET = "/run/containerd/containerd.sock"
PARTS = ("protos", "replay", "envs", "actors", "learner", "onstage")

CONTAINERD = """
version = 2
root = "/var/lib/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "onstage-pause:cpu"
restrict_oom_score_adj = true
disable_apparmor = true
containerd.snapshotter = "native"
cni = {{bin_dir = "{plugins}", conf_dir = "{networks}"}}
"""


def host_folders():
    """What a pod mounts in place of an image's contents: the machine's folder for each path."""
    folders = ["/usr", sys.base_prefix, sys.prefix, str(ensure_python().parents[1])]
    return {folder: folder for folder in folders} | {f"/source/{p}": str(ROOT / p) for p in PARTS}


def start_node(cluster):
    address = os.environ["ONSTAGE_TEST_NODE"]
    _start_containerd(cluster)
    _import_images(cluster)
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{SOCKET}",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "100Mi"},
        "failSwapOn": False,
        "localStorageCapacityIsolation": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": str(cluster.folder / "plugins"),
    }
    common = f"--kubeconfig={cluster.kubeconfig}", f"--hostname-override={NODE}"
    config = cluster.write("kubelet.json", settings)
    cluster.start("kubelet", *common, f"--config={config}", f"--node-ip={address}")
    cluster.start_controller("kube-scheduler")
    cluster.until(lambda: cluster.get("nodes")["items"], "the node")
    # Zero leaves the machine's connection tracking as it is.
    cluster.start("kube-proxy", *common, "--conntrack-max-per-core=0")


def _start_containerd(cluster):
    addresses = {"type": "host-local", "subnet": "10.201.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": addresses}
    networks = cluster.write("networks/pods.conf", network).parent
    plugins = Path(shutil.which("kubelet")).parents[1] / "lib" / "cni"  # As conda-forge has them.
    config = cluster.folder / "containerd.toml"
    config.write_text(CONTAINERD.format(plugins=plugins, networks=networks))
    cluster.start("containerd", f"--config={config}")
    cluster.until(Path(SOCKET).exists, "containerd")


def _import_images(cluster):
    """Each image is BusyBox, a user and an entry point. The rest comes from `host_folders`."""
    root = cluster.folder / "image"
    (root / "etc").mkdir(parents=True)
    (root / "etc" / "passwd").write_text("onstage:x:1000:1000::/home/onstage:/bin/sh\n")
    shutil.copy(shutil.which("busybox"), root)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    layer = cluster.folder / "layer.tar"
    with tarfile.open(layer, "w") as archive:
        archive.add(root, ".")
    digest = hashlib.sha256(layer.read_bytes()).hexdigest()

    variables = [
        f"PATH={sys.prefix}/bin:/usr/bin",
        f"PYTHONPATH={':'.join(f'/source/{part}' for part in PARTS)}",
        f"ONSTAGE_REVERB_PYTHON={ensure_python()}",
    ]
    pause = ["/busybox", "sh", "-c", "/busybox sleep 1d & wait"]
    files, manifest = [layer], []
    for name, entry_point in {"pause": pause, "learner": ["onstage"], "actor": ["onstage"]}.items():
        image = {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Entrypoint": entry_point, "Env": variables, "User": "1000"},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        files.append(cluster.write(f"{name}.json", image))
        tags = [f"onstage-{name}:cpu"]
        manifest.append({"Config": f"{name}.json", "RepoTags": tags, "Layers": [layer.name]})
    files.append(cluster.write("manifest.json", manifest))
    images = cluster.folder / "images.tar"
    with tarfile.open(images, "w") as archive:
        for file in files:
            archive.add(file, file.name)
    ctr = ["ctr", f"--address={SOCKET}", "--namespace=k8s.io"]
    subprocess.run([*ctr, "images", "import", "--snapshotter=native", images], check=True)


def add_volume(cluster):
    """Offers a local volume for the claim, and returns its folder."""
    folder = cluster.folder / "runs"
    folder.mkdir()
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
    spec = {
        "capacity": {"storage": "1Ti"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(folder)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "runs"}}
    cluster.kubectl("create", "--filename=-", stdin=json.dumps(volume | {"spec": spec}))
    return folder
