PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint examples

demo: .venv/.demo
	$(BIN)/perfenv reproduce --quick --out runs/paper-quick
	$(BIN)/perfenv compare perfenv/Pricing-v0 --agents dfo,sgd-gd,spsa,ppo --samples 3e4 --seeds 4 --out runs/demo

test: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

examples: .venv/.dev
	for example in examples/*.py; do $(BIN)/python $$example || exit 1; done
	$(BIN)/perfenv compare examples/study.toml --out runs/examples/study

# torch comes first and pinned. Left to choose, Stable-Baselines3 may fetch gigabytes of CUDA.
.venv/.demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[sb3]"
	touch $@

.venv/.dev: .venv/.demo
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
