# Every target sets up what it needs. The machine needs Python 3.11 or newer, and make.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
MINIO := $(or $(shell command -v minio),.cache/minio/bin/minio)
BROWSER := $(or $(shell command -v firefox >/dev/null && command -v geckodriver),.cache/browser/bin/geckodriver)
REGISTRY := $(or $(shell command -v docker-registry),$(if $(shell command -v apt-get),.cache/registry/usr/bin/docker-registry))
INSTALL := $(BIN)/python tests/support/install_programs.py
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
	--custom-compile-command "make lock" pyproject.toml
TRAINSHED_TEST_CACHE ?= $(CURDIR)/.cache/environments
UV_INSTALL := PYTHONPATH=src TRAINSHED_CACHE=$(TRAINSHED_TEST_CACHE) $(BIN)/python tests/support/install_packages.py
SOURCES := pyproject.toml $(wildcard native/*.[ch] native/*/*.[ch] native/*.py)
# Tests spend much of their time waiting, so two cores take four of them.
PYTEST := TRAINSHED_TEST_CACHE=$(TRAINSHED_TEST_CACHE) $(BIN)/pytest --numprocesses 4 --dist loadgroup --durations 20
QUICK := tests/unit $(patsubst %,tests/jobs/test_%.py,contract interface python_api store)
BENCHMARKS := startup warm_start images small_files embeddings serving pipes downloads collectives many_hosts recovery \
	overhead verdicts pages server scale mirroring faults framework_faults queueing pipelines transform

# Many containers set this. Modules are compiled as they are first imported, and must then stay so.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-preload test-warm test-all test-gpu gpu-wheels test-setup bytecode quick fuzz check bench lock

demo: .venv/runtime.stamp
	$(BIN)/trainshed run examples/regression

test: test-setup
	$(PYTEST) -m "not long"

test-all: test-setup
	$(PYTEST)

test-setup:
	$(MAKE) --no-print-directory --jobs 3 check bytecode $(MINIO) $(BROWSER) $(REGISTRY) $(TRAINSHED_TEST_CACHE)

# Otherwise each of pytest's workers would compile the tests, and all that they import, at the same time.
bytecode: .venv/dev.stamp
	-$(BIN)/pytest --collect-only --quiet >/dev/null

test-preload: .venv/dev.stamp $(MINIO) $(TRAINSHED_TEST_CACHE)
	$(PYTEST) --without-namespaces -m "not long" tests/jobs

test-warm: .venv/dev.stamp $(MINIO) $(TRAINSHED_TEST_CACHE)
	$(PYTEST) --warm -m "not long" -k "not ray and not preload and not unprivileged" tests/jobs

# docs/gpus.md describes these two, and their variables.
test-gpu: .venv/runtime.stamp
	@$(BIN)/python -m tests.gpu $(if $(GPU_PYTHON),--python "$(GPU_PYTHON)") $(if $(GPU_IMAGE),--image "$(GPU_IMAGE)") \
		$(if $(GPU_ONLY),--only "$(GPU_ONLY)") $(if $(GPU_REHEARSE),--rehearse "$(GPU_REHEARSE)")

gpu-wheels: | $(BIN)/pip
	$(PIP) download --dest .cache/wheels --require-hashes --requirement locks/runtime.lock
	$(PIP) download --dest .cache/wheels mpi4py mpich cloudpickle editables \
		$$($(BIN)/python -c 'import tomllib; print(*(line.partition(";")[0] for line in tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"]))')

quick: .venv/dev.stamp
	$(BIN)/pytest --numprocesses 2 -m "not index" -k "not ray and not unprivileged" $(QUICK)

fuzz: .venv/dev.stamp
	$(BIN)/pytest --numprocesses 2 -m hypothesis --hypothesis-profile fuzz --timeout 0

check: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.stamp $(MINIO) $(BROWSER)
	@for name in $(BENCHMARKS); do \
		printf '\n== %s, at %s\n' $$name $$(date +%T); $(BIN)/python benchmarks/$$name.py || failed="$$failed $$name"; \
	done; [ -z "$$failed" ] || { echo "Failed:$$failed" >&2; exit 1; }

lock: .venv/runtime.stamp
	$(LOCK) --extra ray --group dev --output-file locks/dev.lock
	$(LOCK) --constraints locks/dev.lock --no-annotate --output-file locks/runtime.lock

$(TRAINSHED_TEST_CACHE):
	mkdir -p $@

.cache/minio/bin/minio: | .venv/dev.stamp
	$(INSTALL) $(CURDIR)/.cache/minio minio-server

.cache/browser/bin/geckodriver: | .venv/dev.stamp
	$(INSTALL) $(CURDIR)/.cache/browser firefox geckodriver gtk3 alsa-lib xorg-libx11 dbus

.cache/registry/usr/bin/docker-registry:
	$(PYTHON) tests/support/unpack_debian_package.py $(CURDIR)/.cache/registry docker-registry

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Trainshed needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: locks/runtime.lock $(SOURCES) | $(BIN)/pip
	$(PIP) install --require-hashes --requirement $<
	$(PIP) install --no-deps --editable .
	@touch $@

$(BIN)/uv: | $(BIN)/pip
	sed -n '/^uv==/,/[^\\]$$/p' locks/dev.lock | $(PIP) install --require-hashes --requirement /dev/stdin

# uv checks the hashes too. Its --require-hashes would refuse the constraints that pip's settings may name.
.venv/dev.stamp: locks/dev.lock $(SOURCES) | $(BIN)/uv
	$(UV_INSTALL) --no-deps --requirements $(CURDIR)/$<
	$(UV_INSTALL) --no-deps --reinstall-package trainshed --editable $(CURDIR)
	@touch $@
