PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# On Linux, PyPI's torch brings gigabytes of CUDA libraries that no test needs.
CPU_TORCH := https://download.pytorch.org/whl/cpu

.PHONY: demo test test-slow test-oldest lint format docs

demo: .venv/core
	$(BIN)/deepkernels demo

test: .venv/dev
	$(BIN)/pytest -n 2 -m "not slow"

test-slow: .venv/dev
	$(INSTALL) --group cuda-compiler
	$(BIN)/pytest -m slow

# Every lower bound in pyproject.toml, as an exact version.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	grep -oE '"[a-z0-9-]+(\[[a-z0-9]+\])?>=[0-9.]+' pyproject.toml \
		| sed -E 's/"//; s/\[.*\]//; s/>=/==/' > .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/bounds.txt \
		--editable ".[plot,vision,cluster,cuda]" openpyxl polars pytest pytest-xdist
	.venv-oldest/bin/pytest -n 2 -m "not slow"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/dev
	$(BIN)/mkdocs build --strict

.venv/core: pyproject.toml constraints.txt
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Python 3.11 or later is needed: make PYTHON=python3.11')"
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/dev: .venv/core
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --no-deps --retries 0 --timeout 20 --index-url $(CPU_TORCH) torch \
		|| echo "PyTorch's CPU build is out of reach, so it comes from PyPI."
	$(INSTALL) --editable ".[plot,vision,cluster]" --group dev
	touch $@
