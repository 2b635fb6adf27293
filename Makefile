PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo

.PHONY: setup demo test benchmarks

setup: .venv/filled
	$(BIN)/python deploy/fetch.py wheels

.venv/filled: pyproject.toml requirements.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable '.[rtx,dev]'
	touch $@

demo: setup
	$(BIN)/edgesr pipeline --out $(DEMO) --force
	$(BIN)/edgesr export cbjscc-nano --size 768x512 --out $(DEMO)/codec-bundle --trt --force

test: setup
	$(BIN)/python deploy/fetch.py python36
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(CURDIR)/$(BIN):$$PATH" OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 -rs

benchmarks: setup
	$(BIN)/python -m benchmarks.speed --write docs/results.md
