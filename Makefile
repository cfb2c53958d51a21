# Every target sets up what it needs. The machine needs Python 3.11 or newer, and make; for `test` and `bench`,
# also micromamba, unless MinIO's server is on PATH.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
MINIO := $(or $(shell command -v minio),.cache/minio/bin/minio)
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
	--custom-compile-command "make lock" pyproject.toml

.PHONY: demo test check bench lock

demo: .venv/runtime.stamp
	$(BIN)/trainshed run examples/regression

test: check $(MINIO)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

check: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.stamp $(MINIO)
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/collectives.py
	$(BIN)/python benchmarks/pipes.py
	$(BIN)/python benchmarks/downloads.py
	$(BIN)/python benchmarks/embeddings.py
	$(BIN)/python benchmarks/recovery.py
	$(BIN)/python benchmarks/faults.py

lock: .venv/runtime.stamp
	$(LOCK) --extra ray --group dev --output-file locks/dev.lock
	$(LOCK) --constraints locks/dev.lock --no-annotate --output-file locks/runtime.lock

.cache/minio/bin/minio:
	@command -v micromamba >/dev/null || { echo "The S3 tests need micromamba, or minio, on PATH." >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/.cache/minio --channel conda-forge minio-server

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Trainshed needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/%.stamp: locks/%.lock pyproject.toml | $(BIN)/pip
	$(PIP) install --require-hashes --requirement $<
	$(PIP) install --no-deps --editable .
	@touch $@
