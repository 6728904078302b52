# Each target sets up what it needs in .venv. Only Python 3.11 or newer is assumed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS)
EXTRAS := local,mcp,claude,documents,embeddings,postgres,redis,temporal,otel,serve,bedrock,vertex,azure

.PHONY: demo desk test lint format docs services services-stop constraints

demo: .venv/demo.stamp
	@$(BIN)/python examples/basic.py

desk: .venv/desk.stamp
	@cd examples/support && ../../$(BIN)/python -m shirube dev agent.py --page index.html $(ARGS)

test: .venv/dev.stamp
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev.stamp
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/dev.stamp
	$(BIN)/python scripts/build_docs.py

# Use as: eval "$(make -s services)"
services:
	@scripts/services start

services-stop:
	@scripts/services stop

constraints: .venv/dev.stamp
	$(BIN)/python -m pip freeze --exclude-editable > .ci/constraints.txt

.venv/created.stamp:
	@$(PYTHON) -m venv .venv
	@$(INSTALL) "pip>=25.1"
	@touch $@

.venv/demo.stamp: pyproject.toml | .venv/created.stamp
	@echo "Installing Shirube into .venv ..." >&2
	@$(INSTALL) --editable ".[local]"
	@touch $@

.venv/desk.stamp: pyproject.toml | .venv/created.stamp
	@echo "Installing Shirube into .venv ..." >&2
	@$(INSTALL) --editable ".[serve]"
	@touch $@

.venv/dev.stamp: pyproject.toml | .venv/created.stamp
	@echo "Installing Shirube, its extras and the test tools into .venv ..." >&2
	@$(INSTALL) --editable ".[$(EXTRAS)]" --group test --group lint --group docs
	@touch $@ .venv/demo.stamp .venv/desk.stamp
