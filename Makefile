# Each target does its own set-up, in .venv. None needs root, and none installs a system package.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
HAS_SERVERS := from unstale.demo import programs; programs.postgres_folder(); programs.redis_program()

.PHONY: help demo test lint chaos bench lock

help:
	@echo 'make demo    a sample blog behind the cache, on private servers'
	@echo 'make test    the test suite'
	@echo 'make lint    formatting, types and the direction of imports'
	@echo 'make chaos   random faults under load'
	@echo 'make bench   the benchmarks'
	@echo 'make lock    write requirements.lock, after a change to pyproject.toml'
	@echo 'ARGS="..." passes options on, as in: make test ARGS="-k demo"'

demo: .venv/.runtime
	@$(BIN)/python -c '$(HAS_SERVERS)' 2>/dev/null || { \
		echo 'This machine lacks Postgres 14+ or Redis 7+. Installing both into .venv...'; \
		$(INSTALL) --editable '.[servers]'; }
	@exec $(BIN)/unstale demo $(ARGS)

test: .venv/.dev
	scripts/with-programs $(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

chaos: .venv/.dev
	scripts/with-programs $(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/.bench
	MORE_PROGRAMS='varnishd:varnish wrk:wrk' scripts/with-programs $(BIN)/python -m benchmarks $(ARGS)

# It keeps the versions that are already locked. ARGS=--upgrade moves them.
lock: | $(BIN)/pip
	@$(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --group bench --group setup --universal \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or later is needed. Name one with PYTHON=")'
	@$(PYTHON) -m venv --without-pip .venv
	@# Debian and Ubuntu take ensurepip out of Python, and keep pip in a package of its own.
	@$(BIN)/python -m ensurepip --default-pip >/dev/null 2>&1 || { \
		scripts/unpack-debs .venv/seed python3-pip-whl && \
		wheel=$$(echo .venv/seed/usr/share/python-wheels/pip-*.whl) && \
		$(BIN)/python "$$wheel/pip" install --quiet --no-index "$$wheel"; }

.venv/.runtime: pyproject.toml requirements.lock | $(BIN)/pip
	@echo 'Installing unstale into .venv...'
	@$(INSTALL) pip --editable .
	@touch $@

.venv/.dev: .venv/.runtime
	@echo 'Installing what the tests need into .venv...'
	@$(INSTALL) --group dev --editable '.[servers]'
	@touch $@

.venv/.bench: .venv/.dev
	@$(INSTALL) --group bench
	@touch $@
