PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-network test-rest bench speed rounds accuracy strategies statistics disclosure segmentation faults install-check bundle docs lock

demo: .venv/installed
	@$(BIN)/server simulate --demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(MAKE) --jobs 2 --output-sync --keep-going test-network test-rest

# Two halves, for two cores. The first holds all that use the study of every method.
NETWORK_TESTS := tests/federation tests/server/test_other_methods.py tests/server/test_resume.py

test-network:
	$(BIN)/pytest -p no:cacheprovider $(NETWORK_TESTS)

test-rest:
	$(BIN)/pytest $(addprefix --ignore ,$(NETWORK_TESTS))

bench: speed rounds strategies accuracy statistics disclosure segmentation faults

speed: .venv/installed
	$(BIN)/python -m benchmarks.training_step
	$(BIN)/python -m benchmarks.whole_round
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.many_sites
	$(BIN)/python -m benchmarks.preprocessing
	$(BIN)/python -m benchmarks.intake

rounds: .venv/installed .venv-flare/installed
	$(BIN)/python -m benchmarks.rounds

strategies: .venv/installed
	$(BIN)/python -m benchmarks.strategies

faults: .venv/installed
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.soak

accuracy: .venv/installed
	$(BIN)/python -m benchmarks.demo_accuracy
	$(BIN)/python -m benchmarks.all_methods
	$(BIN)/python -m benchmarks.real_vesicles
	$(BIN)/python -m benchmarks.privacy_cost

statistics: .venv/installed
	$(BIN)/python -m benchmarks.coverage
	$(BIN)/python -m benchmarks.flamby
	$(BIN)/python -m benchmarks.default_analysis

disclosure: .venv/installed
	$(BIN)/python -m benchmarks.awkward_cohorts 40

segmentation: .venv/installed
	$(BIN)/python -m benchmarks.segmentation
	$(BIN)/python -m benchmarks.prediction

install-check: .venv/installed
	$(BIN)/python -m benchmarks.installed_demo

# For a host with no internet.
bundle: .venv/installed
	rm -rf dist/wheels
	$(BIN)/pip wheel --quiet --wheel-dir dist/wheels --constraint requirements.lock .
	tar -C dist -cf dist/prostafed-wheels.tar wheels

docs: .venv/installed
	$(BIN)/python -m docs.reply_table

.venv-flare/installed:
	$(PYTHON) -m venv .venv-flare
	.venv-flare/bin/pip install --quiet nvflare==2.9.0
	touch $@

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ProstaFed needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# Pins what is installed. The "+cpu" tag is dropped, so each machine gets its own build of torch.
lock:
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock
