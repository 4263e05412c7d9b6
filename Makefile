PYTHON ?= python3
BIN := .venv/bin

DEVICE ?= cuda
EXTRAS ?= timm$(shell nvidia-smi -L > /dev/null 2>&1 && echo ,cuda)
TESTS ?= -n 2

.PHONY: train test lint gpu platforms

train: .venv/installed
	$(BIN)/python train.py model=segnet

test: .venv/dev
	$(BIN)/python -m pytest $(TESTS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu: .venv/dev
	PYTHON=$(BIN)/python scripts/measure_gpu.sh $(DEVICE)

platforms:
	scripts/check_platform.sh oldest $(TESTS)
	scripts/check_platform.sh newest $(TESTS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install $(PINS) -e ".[$(EXTRAS)]"
	touch $@

.venv/dev: .venv/installed
	$(BIN)/pip install $(PINS) -e ".[dev]"
	touch $@
