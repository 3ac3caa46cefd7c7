# Every target first builds the environment in .venv, if it is missing.

BIN := .venv/bin
READY := .venv/.installed
ANALYSES := $(filter-out analyses/_%,$(wildcard analyses/*.py))

.PHONY: demo test bench lint wheel api

demo: $(READY)  # check every model, then run every analysis; the results go to output/
	$(BIN)/tableball check models --out output/check
	@for script in $(ANALYSES); do $(BIN)/python $$script || exit; done

test: $(READY)  # one BLAS thread each, since the workers already fill the cores
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses auto

bench: $(READY)  # the timings; docs/benchmarks.md lists the longer studies
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	@for name in worked_examples solver networks updates features growth plates many_data_sets leave_one_out search_scale; do \
		$(BIN)/python benchmarks/$$name.py || exit; done
	$(BIN)/python benchmarks/check_real_runs.py speed

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: $(READY)
	rm -rf dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	sh .ci/try-wheel $(BIN)/python dist/*.whl

api: $(READY)
	$(BIN)/pdoc --docformat numpy --output-directory output/api \
		tableball.inference tableball.posterior tableball.paths tableball.comparison tableball.each \
		tableball.errors tableball.checking tableball.testing tableball.forms tableball.search tableball.plots

$(READY): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@

CONDA = $(shell for tool in micromamba mamba conda; do command -v $$tool && break; done)

# Each candidate is run, not just looked up: pyenv has shims for versions that it will not start.
CANDIDATES = python3.13 python3.12 python3.14 python3 python \
	$(wildcard $(addsuffix /versions/*/bin/python3,$(shell pyenv root 2>/dev/null)))
SUITABLE = import ensurepip, sys; sys.exit(sys.version_info < (3, 12))
PYTHON = $(shell for python in $(CANDIDATES); do \
	$$python -c '$(SUITABLE)' 2>/dev/null && echo $$python && break; done)
NEITHER = Install micromamba, mamba or conda, or Python 3.12 or newer with its venv module

$(BIN)/python:
	$(if $(CONDA),"$(CONDA)" env create --yes --prefix ./.venv --file environment.yml,\
		$(or $(PYTHON),$(error $(NEITHER))) -m venv .venv)
