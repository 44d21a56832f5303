PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench accuracy install-check lock

demo: .venv/installed
	@$(BIN)/server simulate --demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

bench: .venv/installed
	$(BIN)/python -m benchmarks.training_step
	$(BIN)/python -m benchmarks.preprocessing

accuracy: .venv/installed
	$(BIN)/python -m benchmarks.demo_accuracy
	$(BIN)/python -m benchmarks.real_vesicles

install-check: .venv/installed
	$(BIN)/python -m benchmarks.installed_demo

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
