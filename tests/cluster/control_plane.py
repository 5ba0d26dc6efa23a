"""A real Kubernetes control plane on loopback, from the programs on PATH."""

import contextlib
import json
import secrets
import subprocess
import time

from harness import ROOT, free_address, until

MANIFESTS = ROOT / "deploy" / "kubernetes"
JOB, ACTORS = "job/onstage-learner", "deployment/onstage-actor"


class Cluster(contextlib.ExitStack):
    """Its programs are killed on exit. Their logs stay in `folder`."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self.namespace = "default"
        self._programs = {}

    def start(self, program, *arguments):
        with (self.folder / f"{program}.log").open("w") as log:
            process = subprocess.Popen([program, *arguments], stdout=log, stderr=log)
        self._programs[program] = process
        self.callback(process.wait)
        self.callback(process.kill)

    def write(self, name, content):
        """Writes JSON, which is also YAML, and returns its path."""
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))
        return path

    def start_control_plane(self):
        etcd, peer, address = f"http://{free_address()}", f"http://{free_address()}", free_address()
        token, key = secrets.token_hex(16), self.folder / "accounts.key"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        server = {
            "server": f"https://{address}",
            "certificate-authority": str(self.folder / "apiserver.crt"),
        }
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.write(self.kubeconfig.name, config)
        self.start(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
        )
        self.start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # It refuses a loopback address.
            f"--secure-port={address.split(':')[1]}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=onstage-test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--kubelet-preferred-address-types=InternalIP",
        )
        self.until(lambda: self.run("get", "--raw=/readyz").returncode == 0, "the API server")
        plugins = f"--flex-volume-plugin-dir={self.folder / 'plugins'}"  # Or it makes one in /usr.
        self.start_controller("kube-controller-manager", plugins)

    def start_controller(self, program, *arguments):
        common = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        self.start(program, *common, *arguments)

    def until(self, condition, what):
        """Waits for `condition`, and fails at once if one of the programs has ended."""

        def check():
            for program, process in self._programs.items():
                assert process.poll() is None, (self.folder / f"{program}.log").read_text()[-3000:]
            if not (value := condition()):
                time.sleep(0.5)  # Each check starts kubectl.
            return value

        return until(check, what)

    def run(self, *words, stdin=None):
        command = ["kubectl", f"--kubeconfig={self.kubeconfig}", f"--namespace={self.namespace}"]
        command += [f"--cache-dir={self.folder / 'cache'}", "--warnings-as-errors", *words]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=180)

    def kubectl(self, *words, stdin=None):
        done = self.run(*words, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *words):
        return json.loads(self.kubectl("get", "--output=json", *words))

    def apply(self, folder):
        self.kubectl("apply", "--validate=strict", "--kustomize", folder)

    def make_token(self):
        token = secrets.token_hex(16)
        words = "create secret generic onstage-token --from-file=token=/dev/stdin"
        self.kubectl(*words.split(), stdin=f"{token}\n")
        return token

    def pods(self, component):
        return self.get("pods", f"--selector=app.kubernetes.io/component={component}")["items"]

    def outcome(self):
        """The Job's last condition and its reason, or None while the run goes on."""
        for condition in self.get(JOB)["status"].get("conditions", ()):
            if condition["type"] in ("Complete", "Failed"):
                return condition["type"], condition["reason"]
        return None

    def evict(self, name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        route = f"/api/v1/namespaces/{self.namespace}/pods/{name}/eviction"
        self.kubectl("create", f"--raw={route}", "--filename=-", stdin=json.dumps(eviction))
