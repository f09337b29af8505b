# Each target does its own set-up, in .venv. None needs root, and none installs a system package.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
NPM := PROGRAMS=npm scripts/with-programs npm --prefix sdk/node
# More than two cores' worth, since many tests spend their time waiting.
PYTEST := -m pytest --numprocesses 4 --dist worksteal
# The tests start hundreds of Python processes, and with this each would compile all our modules again.
unexport PYTHONDONTWRITEBYTECODE
# Each of these runs a whole site for up to minutes. The longest comes first, so that it starts at once.
TRIALS := tests/recording/test_wagtail.py tests/chaos tests/guides
END_TO_END := tests/reader/test_real_sites.py $(wildcard tests/reader/test_proxy*.py) tests/store tests/test_docs.py
LIBRARY_TESTS := $(addprefix tests/recording/, test_columns.py test_django.py test_drivers.py test_failures.py \
	test_integrations.py test_transactions.py visitors/test_logs.py \
	test_other_inputs.py::test_other_services_files_and_signatures \
	test_wagtail.py::test_what_wagtail_is_excused_from_reading_never_reaches_a_page)

.PHONY: help demo test trials floors rails versions lint chaos bench lock

help:
	@echo 'make demo    a sample blog behind the cache, on private servers'
	@echo 'make test    the test suite'
	@echo 'make trials  the slow tests of whole sites: a Wagtail magazine, two short chaos runs, and the guides'
	@echo 'make floors  tests on the lowest declared version of each dependency, and of each library that we patch'
	@echo 'make lint    formatting, types and the direction of imports'
	@echo 'make rails   RuboCop and the tests of the Ruby agent. They need the Rails, Puma and RuboCop that .ci/run installs'
	@echo 'make versions  the Node agent, on older versions of the libraries that it patches'
	@echo 'make chaos   random faults under load'
	@echo 'make bench   the benchmarks'
	@echo 'make lock    write requirements.lock, after a change to pyproject.toml'
	@echo 'ARGS="..." passes options on, as in: make test ARGS="-k demo"'

demo: .venv/.runtime
	@PROGRAMS='initdb redis-server' exec scripts/with-programs $(BIN)/unstale demo $(ARGS)

test: .venv/.dev
	MORE_PROGRAMS=chromium scripts/with-programs $(BIN)/python $(PYTEST) $(addprefix --ignore=,$(TRIALS)) $(ARGS)

trials: .venv/.dev
	scripts/with-programs $(BIN)/python $(PYTEST) $(TRIALS) $(ARGS)

floors: .venv/.floors .venv/.oldest
	scripts/with-programs .venv/floors/bin/python $(PYTEST) $(END_TO_END) $(ARGS)
	PYTHONPATH='$(CURDIR)/.venv/oldest' scripts/with-programs $(BIN)/python $(PYTEST) $(LIBRARY_TESTS) $(ARGS)

lint: .venv/.dev sdk/node/node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(NPM) run --silent lint

# Debian's Ruby runs only from /usr, so these cannot be had without root, and are no part of `make test`.
rails: .venv/.dev
	rubocop --cache false sdk/ruby
	AGENT_SITE='RAILS_ENV=production exec puma --quiet -I $(CURDIR)/sdk/ruby/lib -b tcp://127.0.0.1:$$PORT rails.ru' \
		MORE_PROGRAMS=chromium scripts/with-programs $(BIN)/python -m pytest --numprocesses 3 --dist loadfile \
		$(wildcard tests/rails/check_*.py) tests/conformance $(ARGS)

versions: .venv/.dev
	scripts/with-programs $(BIN)/python -m pytest $(wildcard tests/agent/versions/check_*.py) $(ARGS)

chaos: .venv/.dev
	scripts/with-programs $(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/.bench
	MORE_PROGRAMS='varnishd wrk' scripts/with-programs $(BIN)/python -m benchmarks $(ARGS)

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
	@$(INSTALL) --group dev
	@touch $@

sdk/node/node_modules/.package-lock.json: sdk/node/package-lock.json | $(BIN)/pip
	@$(NPM) ci --silent

# A second environment holds the old versions, and finds everything else in the first.
.venv/.floors: .venv/.dev
	@echo 'Installing the lowest declared versions into .venv/floors...'
	@$(BIN)/python -m venv --clear --without-pip .venv/floors
	@$(BIN)/python scripts/floors.py dependencies >.venv/floors/requirements.txt
	@$(BIN)/python -m pip --python .venv/floors install --quiet --requirement .venv/floors/requirements.txt
	@echo "import site; site.addsitedir('$$(echo "$(CURDIR)"/.venv/lib/*/site-packages)')" \
		>"$$(echo .venv/floors/lib/*/site-packages)/dev.pth"
	@touch $@

# Only these packages go in, so that all the rest stay at their locked versions.
.venv/.oldest: .venv/.dev scripts/floors.py $(wildcard worker/unstale/recording/python/integrations/*.py)
	@echo 'Installing the oldest libraries that the integrations fit into .venv/oldest...'
	@rm -rf .venv/oldest
	@$(BIN)/python scripts/floors.py libraries >.venv/oldest.txt
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target .venv/oldest --requirement .venv/oldest.txt
	@touch $@

.venv/.bench: .venv/.dev
	@$(INSTALL) --no-deps --group bench
	@touch $@
