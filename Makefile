PYTHON ?= python3
BIN := .venv/bin
SELECT = -m "not slow"
NUMBA_VERSIONS ?= 0.66 0.67 0.68
# pip speaks only if it fails.
INSTALL = @$(@D)/bin/pip install $(1) > $(@D)/pip.log 2>&1 || { cat $(@D)/pip.log; exit 1; }
# One interpreter for all the examples, since starting it takes as long as most of them.
RUN_EACH = import runpy, sys; paths, sys.argv[1:] = sys.argv[1:], []; [runpy.run_path(path, run_name='__main__') for path in paths]

.PHONY: demo test test-slow test-all test-lowest test-numba lint docs examples

demo: .venv/.demo
	$(BIN)/perfenv reproduce --quick --out runs/paper-quick
	$(BIN)/perfenv compare perfenv/Pricing-v0 --agents dfo,dfo-plus,auto,sgd-gd,ppo --samples 3e4 --seeds 5 --out runs/demo
	@echo "Open runs/demo/report.html"

test: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal $(SELECT)

test-slow: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal -m slow

test-all: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal

test-lowest: .venv-lowest/.dev
	.venv-lowest/bin/pytest -n auto --dist worksteal

test-numba: .venv-numba/.dev
	@set -e; for version in $(NUMBA_VERSIONS); do \
		echo "Numba $$version"; \
		.venv-numba/bin/pip install --quiet "numba==$$version.*"; \
		.venv-numba/bin/pytest -n auto --dist worksteal tests/compiled tests/problems; \
	done

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It fails on a broken link or anchor. ruff must be on the path to lay out the signatures.
docs: .venv/.docs
	PATH="$(CURDIR)/$(BIN):$$PATH" mkdocs build
	@echo "Open site/index.html"

examples: .venv/.dev
	$(BIN)/python -c "$(RUN_EACH)" examples/*.py
	$(BIN)/perfenv compare examples/study.toml --out runs/examples/study

# torch comes first and pinned. Left to choose, Stable-Baselines3 may fetch gigabytes of CUDA.
.venv/.demo: pyproject.toml
	@echo "Setting up .venv, which takes a minute or two"
	@$(PYTHON) -m venv .venv
	$(call INSTALL,torch==2.13.0)
	$(call INSTALL,--editable ".[sb3]")
	@touch $@

.venv/.dev: .venv/.demo
	$(call INSTALL,--editable ".[dev]")
	@touch $@ $(@D)/.docs

# The site is built from the source's text, so it needs no torch.
.venv/.docs: pyproject.toml
	@$(PYTHON) -m venv .venv
	$(call INSTALL,--editable ".[docs]")
	@touch $@

# Each "name>=version" in pyproject.toml is pinned to that version.
.venv-lowest/.dev: pyproject.toml
	@$(PYTHON) -m venv $(@D)
	@grep -oE '"[A-Za-z0-9_-]+>=[0-9.]+' $< | tr -d '"' | tr '>' '=' > $(@D)/pins.txt
	$(call INSTALL,torch==2.13.0)
	$(call INSTALL,--requirement $(@D)/pins.txt --editable ".[dev]")
	@touch $@

.venv-numba/.dev: pyproject.toml
	@$(PYTHON) -m venv $(@D)
	$(call INSTALL,torch==2.13.0)
	$(call INSTALL,--editable ".[dev]")
	@touch $@
