# `make run` and `make test` need only Python 3.11 to 3.13 and make.
PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
LOCKED := $(INSTALL) --python $(BIN)/python --constraints constraints.txt
CODE := src tests benchmarks examples
# For `make bench`: any settings file whose inputs are JSON lines, and flags for benchmarks/versus.py.
SETTINGS ?= config/wyrd42.yaml
FLAGS ?=
# Or each of a run's jobs would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-cluster lint wyrd42 bench constraints

run: .venv/.demo
	$(BIN)/snakemake --cores $(CORES)

test: .venv/.dev
	$(BIN)/pytest --quiet --numprocesses auto --dist loadfile

# Needs root and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
test-cluster: .venv/.dev
	tests/cluster/with-slurm $(BIN)/pytest --quiet --numprocesses 2 -m cluster tests/cluster

lint: .venv/.dev
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/lint-imports --no-cache
	npx --yes @biomejs/biome@2.6.11 ci --error-on-warnings

wyrd42: data/wyrd42/.generated
	$(BIN)/snakemake --cores $(CORES) --configfile config/wyrd42.yaml

bench: .venv/peers/.installed .venv/encoders/.installed \
       $(if $(filter config/wyrd42.yaml,$(SETTINGS)),data/wyrd42/.generated)
	$(BIN)/python benchmarks/versus.py $(SETTINGS) --python .venv/peers/bin/python $(FLAGS)
	$(BIN)/python benchmarks/encoders.py $(SETTINGS) --python .venv/encoders/bin/python --every 16

# Adds what pyproject.toml newly asks for, and keeps the other versions.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 \
	  --extra demo --extra dev --extra slurm --extra s3 --output-file constraints.txt pyproject.toml

data/wyrd42/.generated: $(wildcard examples/wyrd42/*.py) | .venv/.demo
	$(BIN)/python examples/wyrd42/generate.py data/wyrd42
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(LOCKED) --editable '.[demo]'
	touch $@

# Tests take one file of data or one reader from each of the last five, and need nothing that
# those would bring along.
.venv/.dev: .venv/.demo
	$(LOCKED) --editable '.[demo,dev,slurm,s3]'
	$(LOCKED) --no-deps dashscope==2.0.2 datatrove==0.10.1 megatron-core==0.16.1 trl==1.20.0 \
	  torchtitan==0.3.0 humanize loguru
	touch $@

.venv/peers/.installed: benchmarks/peers/requirements.txt | .venv/.demo
	$(PYTHON) -m venv .venv/peers
	$(INSTALL) --python .venv/peers/bin/python --requirements $<
	touch $@

# tokenizers 1.0 cannot share an environment with the other peers.
.venv/encoders/.installed: benchmarks/peers/requirements-encoders.txt | .venv/.demo
	$(PYTHON) -m venv .venv/encoders
	$(INSTALL) --python .venv/encoders/bin/python --requirements $<
	touch $@
