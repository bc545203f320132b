PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-quick lint test-real test-gpu lockfiles scoreboard bench

install: .venv/.installed

.venv/.tool: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q provisioner
	touch $@

.venv/.installed: .venv/.tool
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# ARGS may name another machine: make demo ARGS='--driver 535.104 --gpu A100'
demo: .venv/.tool
	$(BIN)/provision create viper-env --project examples/viper $(ARGS)

# Each worker keeps a package cache of its own, so more than three would mostly download.
test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

# Offline: the driver's scenarios, the solver, the readers of projects and the lock.
test-quick: install
	$(BIN)/pytest --numprocesses 2 -m 'not network and not real' tests/test_layers.py \
		tests/reconcile tests/resolve tests/stack tests/lock tests/project $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Downloads many gigabytes. One stack alone: make test-real ARGS='-k cuda11'
test-real: install
	$(BIN)/pytest -m real $(ARGS)

# Offline, with $(PYTHON) and whichever frameworks it has. Installs nothing.
test-gpu:
	$(PYTHON) tests/on_gpu.py $(ARGS)

lockfiles: install
	$(BIN)/provision lock viper-env --project examples/viper --cpu --fresh --output lockfiles/viper-env
	$(BIN)/provision lock cuda-jax --project examples/cuda-jax --driver 535.104.05 --gpu A100 --glibc 2.28 \
		--as-of 2024-08-29 --fresh --output lockfiles/cuda-jax

# PROJECTS is a folder of checkouts.
scoreboard: install
	$(BIN)/python benchmarks/scoreboard.py "$(PROJECTS)" $(ARGS)

bench: install
	$(BIN)/python benchmarks/bench.py $(ARGS)
