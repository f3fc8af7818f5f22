PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
# The install compiles nothing, so Python must keep what it compiles, or each process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

# Which tests run, as an expression of pytest's markers. Empty means all.
MARKS :=

.PHONY: demo test test-quick lint pytest browser

demo: .venv/.demo
	$(BIN)/tellwhy demo

# Two jobs at a time: the browser is fetched beside the packages, and the static checks run beside the tests.
test:
	@$(MAKE) --no-print-directory --jobs 2 lint pytest

test-quick:
	@$(MAKE) --no-print-directory test MARKS="not slow"

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

pytest: .venv/.test browser
	$(BIN)/pytest -q -m "$(MARKS)" --numprocesses 2 --dist loadfile --no-loadscope-reorder --max-worker-restart 0

# The pip that comes with Python 3.11 takes about a minute longer over the install.
$(BIN)/python:
	$(PYTHON) -m venv --upgrade-deps .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch $@ .venv/.demo

# The page tests need Chromium. Without it they skip, except under CI=true, where they fail.
browser:
	@if [ -z "$$TELLWHY_CHROMIUM" ] && ! command -v chromium >/dev/null; then \
		if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
			apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null; \
		else echo "Install Chromium, or set TELLWHY_CHROMIUM, to run the page tests."; fi; \
	fi
