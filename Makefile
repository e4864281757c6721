PYTHON ?= python$(shell cat .python-version)
# ANTsPy has no build for a later one.
ANTS_PYTHON ?= python3.13
BIN := .venv/bin
# Python compiles, and keeps, only the modules that are used. That is a small part of what is installed.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest benchmark docs

demo: .venv/.installed
	$(BIN)/limner demo -o limner-demo --force

test: .venv/.test-tools
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: .venv/.test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

pytest: .venv/.test-tools
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

benchmark: .venv/.test-tools .venv/ants/.installed .venv/vmtk/.installed
	$(INSTALL) --group benchmark
	$(BIN)/python -m benchmarks $(ONLY)

docs: .venv/.test-tools
	$(BIN)/python docs/reference.py > docs/api.md
	$(BIN)/python -m docs.pictures

.venv/.created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	touch $@

.venv/.installed: .venv/.created pyproject.toml constraints.txt
	$(INSTALL) --editable .
	touch $@

.venv/.test-tools: .venv/.created pyproject.toml constraints.txt
	$(INSTALL) --group test --editable ".[all]"
	touch $@

# These two peers need other releases of NumPy and VTK than limner does.
.venv/ants/.installed: .venv/.created
	$(ANTS_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet antspyx
	touch $@

.venv/vmtk/.installed: .venv/.created
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet vmtk
	touch $@
