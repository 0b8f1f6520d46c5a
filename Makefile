PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-onnx lint bench install install-dev

demo: install
	$(BIN)/python examples/demo.py build/demo

test: install-dev
	cargo test --workspace --exclude tfedit-bindings
	$(BIN)/pytest

test-onnx: $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[tensorflow,dev,dev-onnx]'
	$(BIN)/pytest -m onnx tests/test_onnx.py

lint: install-dev
	cargo fmt --all --check
	PYO3_PYTHON=$(abspath $(BIN))/python cargo clippy --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest tfedit._core

bench: install-dev
	$(BIN)/python benches/run.py $(ONLY)

install: $(BIN)/pip
	$(BIN)/pip install --quiet --editable .

install-dev: $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[tensorflow,dask,draw,remote,dev]'

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
