PYTHON ?= python3
TARGET ?= software
LEVEL ?= smoke
BIN := .venv/bin

.PHONY: run check test lint guest

run: .venv/installed
	$(BIN)/gpuvet run --target=$(TARGET) --level=$(LEVEL) $(ARGS)

check: lint
	$(BIN)/pytest -n 2 --dist loadgroup -q -m 'not slow' $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup -rs $(ARGS)

lint: .venv/installed-dev
	.ci/lint

guest: .venv/installed
	guest/build.sh

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("gpuvet needs Python 3.11 or newer: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
