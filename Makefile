# Both targets set up what they need in .venv. Only Python 3.11 or later and make are required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt

# Modules are compiled when they are first used, which is far quicker than compiling all that pip installs.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lint

help:
	@echo "make demo   drain a node in a local lab while a worker is killed (ARGS=--keep leaves the lab up)"
	@echo "make test   run the linters and every test (ARGS goes to pytest)"
	@echo "make lint   run the linters only"

demo: $(VENV)/.lab-installed
	@$(BIN)/python -m lab demo $(ARGS)

test: lint
	$(BIN)/pytest -n 5 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# pip is the last thing that venv writes, so an interrupted attempt is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "Python 3.11 or later is needed, and '$(PYTHON) --version' says: $$($(PYTHON) --version 2>&1)." \
			"Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.lab-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing lifecycle-manager and its lab into $(VENV)..."
	@$(INSTALL) -e '.[lab]'
	@touch $@

$(VENV)/.dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing lifecycle-manager, its lab and the development tools into $(VENV)..."
	@$(INSTALL) -e '.[lab,dev]'
	@touch $@ $(VENV)/.lab-installed
