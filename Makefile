PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
BACKEND ?= gloo
# More than there are cores, since many tests mostly wait.
WORKERS ?= 4
PYTORCH ?= $$($(BIN)/python -c 'from tests.interop import programs; print(programs.pytorch())')
# These wait for minutes on real alerts, so they start first.
WAITING := tests/interop/test_prometheus.py tests/interop/test_watching.py
OLDEST := .cache/oldest
OLDEST_TOOLS := pytest pytest-timeout requests trustme zstandard opentelemetry-exporter-otlp-proto-common
OLDEST_TESTS := tests/released tests/sources tests/spans tests/sdk/test_spans.py tests/cli/test_from.py \
	tests/skew/test_networks.py tests/skew/test_decisions.py \
	$(addprefix tests/server/test_,$(addsuffix .py,receivers exporters security metrics))
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Hundreds of tests start the command, and each would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo training test oldest programs interop jaeger lint bench experiment lock

install: $(READY)

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: $(READY)
	$(BIN)/python examples/inference_pipeline/run.py

# Four gloo ranks. Needs Linux, a C compiler, and micromamba, which installs PyTorch in .cache/.
# On one GPU: make training BACKEND=nccl PYTORCH=a/python/with/torch
training: $(READY)
	$(BIN)/python examples/training/run.py --backend $(BACKEND) --python "$(PYTORCH)"

test: $(READY)
	$(BIN)/pytest -q --numprocesses $(WORKERS) --dist worksteal

# The oldest dependencies that pyproject.toml allows: first the add-on with only the SDK, then all.
oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	sed -n 's/^ *"\(.*\)>=\(.*\)",$$/\1==\2/; /^[a-z-]*==[0-9.]*$$/p' pyproject.toml > $(OLDEST)/pins
	$(OLDEST)/bin/pip install --quiet -c $(OLDEST)/pins opentelemetry-sdk
	$(OLDEST)/bin/pip install --quiet --no-deps .
	$(OLDEST)/bin/python examples/decorator.py > /dev/null
	$(OLDEST)/bin/pip install --quiet -r $(OLDEST)/pins $(OLDEST_TOOLS)
	SCAN_SEEDS=10 $(OLDEST)/bin/python -m pytest -q $(OLDEST_TESTS)

programs: $(READY)
	$(BIN)/python -m tests.interop.programs

# Real programs on loopback; docs/development.md says what they need. A file's tests share them.
interop: programs
	$(BIN)/pytest -q --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder \
		$(WAITING) $(filter-out $(WAITING),$(sort $(wildcard tests/interop/test_*.py)))

# Jaeger's adjuster beside our repair. Needs Go.
jaeger: $(READY)
	$(BIN)/python -m tests.bench.jaeger
	$(BIN)/python -m tests.bench.proxy

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/pip install --quiet rotel==0.0.1a15
	$(BIN)/python -m tests.bench.sdk_cost
	$(BIN)/python -m tests.bench.accuracy
	$(BIN)/python -m tests.bench.verdicts
	$(BIN)/python -m tests.bench.replay_size
	$(BIN)/python -m tests.bench.scale
	$(BIN)/python -m tests.bench.solving
	$(BIN)/python -m tests.bench.throughput
	$(BIN)/python -m tests.bench.window
	$(BIN)/python -m tests.bench.limits
	$(BIN)/python -m tests.bench.awkward
	$(BIN)/python -m tests.bench.distance
	$(BIN)/python -m tests.bench.soak defaults
	$(BIN)/python -m tests.bench.soak agent
	$(BIN)/python -m tests.bench.soak tight
	$(BIN)/python -m tests.bench.soak kills
	$(BIN)/python -m tests.bench.watching
	$(BIN)/python -m tests.bench.probes
	$(BIN)/python -m tests.bench.kafka
	$(BIN)/python -m tests.bench.pages
	$(BIN)/python -m tests.bench.replay
	$(BIN)/python -m tests.bench.stragglers
	$(BIN)/python -m tests.bench.marking
	$(BIN)/python -m tests.bench.recorders
	$(BIN)/python -m tests.bench.clickhouse
	$(BIN)/python -m tests.bench.pods

# Rewrites the results in docs/experiment.md. Needs Linux, a JDK, Maven and a C compiler.
experiment: $(READY)
	$(BIN)/python -m tests.bench.experiment

# Needs uv. The lock pins development; the package itself keeps wide ranges.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras pyproject.toml -o requirements.lock
