BIN := .venv/bin
DEMO := runs/demo

.PHONY: setup demo test lint pytest benchmarks

setup: .venv/filled
	$(BIN)/python deploy/fetch.py wheels

# An environment of another Python is replaced.
.venv/filled: pyproject.toml requirements.txt .python-version
	@test -x $(BIN)/python$$(cat .python-version) || \
	    { python=$$(sh deploy/find-python.sh) && "$$python" -m venv --clear .venv; }
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable '.[rtx,dev]'
	touch $@

demo: setup
	$(BIN)/edgesr pipeline --out $(DEMO) --force
	$(BIN)/edgesr export cbjscc-nano --size 768x512 --out $(DEMO)/codec-bundle --trt --force

test: lint pytest

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: setup
	$(BIN)/python deploy/fetch.py python36
	PATH="$(CURDIR)/$(BIN):$$PATH" OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -rsfE

benchmarks: setup
	$(BIN)/python -m benchmarks.speed --write docs/results.md
