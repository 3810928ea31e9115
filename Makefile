PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder
.PHONY: demo test test-real test-slurm-24 lint docs wheel-check real-programs kubernetes lock

demo: .venv/installed
	$(BIN)/rackcheck demo

test: .venv/installed
	$(BIN)/python -m compileall -q harness
	$(PYTEST) --ignore=tests/real

# The slowest tests: whole runs through a real Slurm, sshd, Open MPI and Kubernetes.
test-real: .venv/installed .venv/torch
	$(PYTEST) tests/real

# The same Slurm tests on 24.11, with block topology and enable_stepmgr. Needs root and debootstrap.
test-slurm-24: .venv/installed
	tests/real_programs/in_trixie.sh $(BIN)/pytest tests/real/test_slurm.py tests/real/test_return.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Regenerates the table in docs/checks.md from the checks' declarations.
docs: .venv/installed
	set -e; table=$$($(BIN)/rackcheck criteria --checks); lead=$$(sed '/^| Check |/,$$d' docs/checks.md); \
	printf '%s\n\n%s\n' "$$lead" "$$table" > docs/checks.md

# Builds the wheel, installs it afresh, and runs the demo outside the checkout.
wheel-check: .venv/installed
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir "$$scratch" .; \
	$(PYTHON) -m venv "$$scratch/venv"; \
	"$$scratch/venv/bin/pip" install --quiet -c requirements.lock "$$scratch"/*.whl; \
	cd "$$scratch"; venv/bin/rackcheck demo --racks 2 --out run | tail -n 2; \
	venv/bin/python -c 'import rackcheck; assert len(rackcheck.open_run("run").measurements())'; \
	test -f venv/lib/*/site-packages/rackcheck/py.typed; \
	grep -q 'Reseat' run/report.html; grep -q '<ol>' run/report.html

# Needs Debian and the packages in tests/real_programs/packages.txt. Without it, the tests that use these are skipped.
real-programs:
	tests/real_programs/build.sh

# Needs micromamba. Without it, the tests against a real API server are skipped.
kubernetes: .venv/kubernetes/bin/kubectl

.venv/kubernetes/bin/kubectl:
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/kubernetes --override-channels --channel conda-forge \
	  'kubernetes-server=1.34' 'kubernetes-client=1.34' etcd

# Needs uv.
lock:
	uv pip compile --universal --python-version 3.11 --extra dev --no-header --no-annotate -o requirements.lock pyproject.toml

.venv/installed: pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.lock
	$(BIN)/pip install --quiet --no-deps -e .
	touch $@

# Only the tests of the GEMM probe and of the training load need PyTorch, and they run it on the CPU. PyPI's build for Linux brings several GB of
# CUDA, so this takes a CPU build or none: where pip knows of none, set PIP_EXTRA_INDEX_URL to PyTorch's CPU index.
.venv/torch: .venv/installed
	$(BIN)/pip install --quiet -c requirements.lock 'torch==2.13.0+cpu' && touch $@ \
	  || { echo "pip has no CPU build of PyTorch, so the tests that need it will be skipped"; [ -z "$$CI" ]; }
