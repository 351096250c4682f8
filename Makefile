PYTHON ?= python3
# The development environment's torch. Users keep whichever they have.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: setup test lint demo examples benchmark docs

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: setup
	$(BIN)/python examples/demo/demo.py

# Downloads three pretrained models, about 700 MB.
examples: setup
	$(BIN)/pip install --quiet transformers
	$(BIN)/torchgate run examples/pretrained/torchgate.yaml

benchmark: setup
	$(BIN)/pip install --quiet transformers
	$(BIN)/python benchmarks/correctness/run.py

docs: setup
	$(BIN)/python docs/spec_reference.py
