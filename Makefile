PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install train test test-long test-gpu-kit test-cluster stand-in lint protos constraints benchmark
.PHONY: test-kubernetes test-kubernetes-pods test-slurm docs settings

# Everything: .venv at the tested versions, and Reverb's own environment. Every process starts
# sooner from bytecode, which an editable install lacks where Python may not write it.
install: $(INSTALLED)
	@$(BIN)/python -m compileall -q protos envs actors replay learner onstage
	@$(BIN)/python -m onstage_replay.reverb.environment

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Onstage needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable '.[all,dev]'
	@touch $@

# Trains HalfCheetah for 90 s in a new run folder, and scores the policy.
RUN_DIR ?= runs/halfcheetah-$(shell date +%Y%m%d-%H%M%S)
RUN_DIR := $(RUN_DIR)
train: install
	$(BIN)/onstage train halfcheetah --seconds 90 --run-dir "$(RUN_DIR)"
	$(BIN)/onstage eval "$(RUN_DIR)"

test: install
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal -m "not long"

# Outages, floods, MJX's compilations, the examples, and whatever else takes over a few seconds.
test-long: install
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal -m long

# Packs the GPU kit, and runs the GPU benchmark's small mode from it.
test-gpu-kit: install
	$(BIN)/pytest --quiet tests/cluster/test_gpu_kit.py

# Builds the images and runs the compose file. Needs root, Docker, debootstrap and prometheus.
test-cluster: install stand-in
	$(BIN)/pytest --quiet tests/cluster/test_compose.py

stand-in:
	docker image inspect onstage-stand-in >/dev/null 2>&1 || tests/cluster/stand_in.sh onstage-stand-in

# Submits runs to a Slurm of its own. Needs root, slurm-wlm and iproute2.
test-slurm: install
	$(BIN)/pytest --quiet tests/cluster/test_slurm.py

# Applies the manifests to a real API server. Needs micromamba and openssl.
KUBERNETES := .venv/kubernetes
WITH_KUBERNETES := PATH="$(CURDIR)/$(KUBERNETES)/bin:$$PATH"
test-kubernetes: install $(KUBERNETES)/.installed
	$(WITH_KUBERNETES) $(BIN)/pytest --quiet tests/cluster/test_kubernetes.py

# Trains in real pods. Also needs root, containerd, runc, iproute2, iptables and busybox-static.
test-kubernetes-pods: install $(KUBERNETES)/.installed
	$(WITH_KUBERNETES) tests/cluster/isolated.sh $(BIN)/pytest --quiet tests/cluster/test_kubernetes_pods.py

$(KUBERNETES)/.installed: | $(INSTALLED)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(KUBERNETES)" \
		--override-channels --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd cni-plugins
	@touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual in site/. A broken link, or a page left out of mkdocs.yml, fails it.
docs: $(INSTALLED)
	$(BIN)/mkdocs build

# After a change to a setting or its description.
settings: $(INSTALLED)
	$(BIN)/python docs/generators/all_settings.py

# After a change to a .proto file.
protos: $(INSTALLED)
	$(BIN)/python protos/generate.py

# After a change to the dependencies. Versions that are already listed are kept.
constraints:
	$(BIN)/uv pip compile --quiet pyproject.toml --extra all --extra dev --python-version 3.11 \
		--no-annotate --no-header --output-file constraints.txt

benchmark: install
	$(BIN)/python benchmarks/compare.py
