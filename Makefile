# Name another Python or torch like this: make run PYTHON=python3.13 TORCH=2.14.1
PYTHON ?= python3
TORCH ?= 2.13.0
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# The stamps remember which torch was named, so that a later plain `make` keeps it.
ifeq ($(origin TORCH),file)
TORCH := $(or $(shell cat $(VENV)/.torch 2>/dev/null),$(TORCH))
endif
INSTALLED := $(VENV)/.installed-$(TORCH)
DEVELOPED := $(VENV)/.developed-$(TORCH)

.DEFAULT_GOAL := help
.PHONY: help install run test standin lint smoke headlines audit reference figures bench commands peers scaling table1 table2 tables signatory

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9]+:.*## / {printf "  %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED) ## Set up .venv

run: $(INSTALLED) ## Price the default option; ARGS="model=heston" changes it
	$(BIN)/sigcli run $(ARGS)

test: $(DEVELOPED) ## Run the tests
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

standin: $(DEVELOPED) ## Run every class and command on a stand-in for a GPU; ARGS=tests adds the slow tests
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --standin -m gpu $(or $(ARGS),tests/gpu)

lint: $(DEVELOPED) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

smoke: $(DEVELOPED) ## Run every solver and experiment at a tiny size
	$(BIN)/python -m pytest -n auto --maxprocesses 4 tests/smoke.py

reference: $(INSTALLED) ## Write docs/reference/api.md from the docstrings
	$(BIN)/python docs/reference.py

figures: $(DEVELOPED) ## Measure the tables of docs/reference/figures.md; ARGS=intervals does one section
	$(PIP) --no-deps pfhedge tqdm pystopt dal-python
	$(BIN)/python -m benchmarks.figures $(ARGS)

headlines: $(DEVELOPED) ## Check the manual's gaps and intervals, with the default networks
	$(BIN)/python -m pytest -n auto --maxprocesses 4 tests/headlines.py

audit: $(DEVELOPED) ## Check prices and control bounds against oracles; ARGS="--seed 5 --cases 20 --accuracy 0.005"
	$(BIN)/python -m benchmarks.audit $(ARGS)
	$(BIN)/python -m benchmarks.audit.control $(ARGS)

bench: commands $(if $(AGAINST),,peers) ## Both of the next; with AGAINST=COMMIT, only the first

commands: $(INSTALLED) ## Time whole commands, beside a commit AGAINST; ARGS="default --together"
	$(BIN)/python -m benchmarks.commands $(if $(AGAINST),--against $(AGAINST)) $(ARGS)

peers: signatory ## Time the kernels, the simulators and a price beside other libraries
	$(PIP) --no-build-isolation iisignature
	$(PIP) --no-deps pfhedge tqdm pystopt dal-python
	$(BIN)/python -m benchmarks.signatures
	$(BIN)/python -m benchmarks.simulators
	$(BIN)/python -m benchmarks.american_put
	$(BIN)/python -m benchmarks.bermudan_put
	$(BIN)/python -m benchmarks.storage
	$(BIN)/python -m benchmarks.reader
	$(BIN)/python -m benchmarks.calibration
	$(BIN)/python -m benchmarks.hedging
	$(BIN)/python -m benchmarks.many_assets

scaling: $(DEVELOPED) ## Time each feature at one size and at ten times that; ARGS="swing heston"
	$(BIN)/python -m benchmarks.scaling $(ARGS)

table1: $(INSTALLED) ## Regenerate the paper's Table 1
	$(BIN)/sigcli run experiment=table1 $(ARGS)

table2: $(INSTALLED) ## Regenerate the paper's Table 2
	$(BIN)/sigcli run experiment=table2 $(ARGS)

tables: table1 table2 ## Regenerate both

signatory: $(DEVELOPED) ## Build Signatory for signature.backend=signatory (needs a C++ compiler)
	$(PIP) setuptools wheel
	@# A cached wheel may have been built against another torch.
	$(BIN)/python -c "import signatory" 2>/dev/null || \
		$(PIP) --no-build-isolation --no-deps --no-cache-dir --force-reinstall signatory==1.2.6.1.9.0

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV), which takes a few minutes the first time."
	$(PIP) "torch==$(TORCH)" --editable ".[data]"
	@# pip compiles no editable package, and Python may be told not to keep what it compiles.
	$(BIN)/python -m compileall -q sigcli
	@# Two tiny jobs compile the common kernels, which the first real job would otherwise wait for.
	@for model in gbm heston; do $(BIN)/sigcli run model=$$model paths.train=256 paths.test=256 \
		hydra.run.dir=$(VENV)/warm/$$model >/dev/null 2>&1; done; rm -rf $(VENV)/warm
	@rm -f $(VENV)/.installed-*; echo "$(TORCH)" > $(VENV)/.torch; touch $@

$(DEVELOPED): $(INSTALLED)
	$(PIP) "torch==$(TORCH)" --editable ".[dev]"
	@touch $@
