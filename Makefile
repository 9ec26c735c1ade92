# Each target sets up .venv with what it needs. Another interpreter: make test PYTHON=python3.13 VENV=/tmp/venv
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := -i docs/demo/perf.data --symfs docs/demo/sysroot
BUILD_INPUTS := pyproject.toml setup.py $(wildcard ci/*.py ci/patches/* stubs/*)
# Container images often set it, and each command that a test starts would then compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench clean

demo: $(VENV)/installed
	$(BIN)/pyunwind fold $(DEMO)
	@mkdir -p build
	$(BIN)/pyunwind flamegraph $(DEMO) -o build/demo.html
	@echo "Open build/demo.html in a browser for the flame graph."

test: $(VENV)/installed-test
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile $(TESTS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/installed-test
	$(BIN)/python bench/run.py
	$(BIN)/python bench/truth.py
	$(BIN)/python bench/library.py build/bench/cpython.data
	$(BIN)/python bench/whole_stacks.py
	$(BIN)/python bench/joining.py

clean:
	rm -rf .venv build dist wheelhouse pyunwind.egg-info pyunwind/native/lib

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("pyunwind needs Python 3.10 or later" if sys.version_info < (3, 10) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: EXTRAS :=
$(VENV)/installed-test: EXTRAS := [test]
$(VENV)/installed-lint: EXTRAS := [test,lint]
$(VENV)/installed $(VENV)/installed-test $(VENV)/installed-lint: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "Installing into $(VENV). The first time, this builds libunwind, which takes about half a minute."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS)'
	@touch $@ $(VENV)/installed
