PYTHON ?= python3
BIN := "$(CURDIR)/.venv/bin"
EXTRAS = $(shell $(BIN)/python -c "import tomllib; \
	print(','.join(tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']))")

.PHONY: demo test test-fast lint chaos bench constraints
.PRECIOUS: .venv/.extra-%

demo: .venv/.extra-demo
	.venv/bin/python examples/demo.py

# Outside CI, a machine with no Chromium is told so, and runs all the other tests.
BROWSER = $(if $(CI),,$(shell $(BIN)/python -m tests.web.browser || echo '-m "not browser"'))

test: .venv/.extra-test
	$(BIN)/python -m pytest -n 4 --dist worksteal $(BROWSER) $(ARGS)

# The rules, the inputs and the ledger, with no fleet, browser or agent program.
FAST = tests/control_plane tests/inputs tests/test_turn_envelope.py tests/test_turn_loop_disposition.py \
	tests/state/test_stored_format.py tests/state/test_export_and_import.py

test-fast: .venv/.extra-test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(FAST) $(ARGS)

# mypy and import-linter see the wheel's layout, with workers/ inside the package.
lint: .venv/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint/loopx && mkdir -p build/lint
	cp -Rp loopx build/lint/ && cp -Rp workers beat_schedule.py build/lint/loopx/
	cd build/lint && $(BIN)/mypy --config-file ../../pyproject.toml loopx
	cd build/lint && $(BIN)/lint-imports --no-cache ../../pyproject.toml

chaos: .venv/.extra-test
	$(BIN)/python -m tests.system.chaos $(ARGS)

bench: .venv/.extra-bench
	$(BIN)/python -m benchmarks $(ARGS)

constraints: | .venv/bin/pip
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/pip install --quiet ".[$(EXTRAS)]"
	build/constraints/bin/pip list --format freeze \
		--exclude loopx-fleet --exclude pip --exclude setuptools > constraints.txt

.venv/bin/pip:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or \
		sys.exit('LoopX needs Python 3.11 or later. Name one: make PYTHON=python3.12')"
	$(PYTHON) -m venv .venv

.venv/.extra-%: pyproject.toml constraints.txt | .venv/bin/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
