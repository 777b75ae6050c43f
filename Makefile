PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Pure Python, and often missing from a GPU machine's image.
CARRIED := hydra-core omegaconf antlr4-python3-runtime lark

.PHONY: help install demo test lint format bench wheels gpu-check

help: ## List these targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 12

wheels: ## Build into .wheels/ what gpu-check needs on a machine with no network
	$(BIN)/pip wheel --quiet --no-deps --constraint requirements.txt --wheel-dir .wheels $(CARRIED)

gpu-check: ## Parity and speed on a GPU, offline: PYTHON=, PARTS="peers batches 8b reasoning compile"
	@if [ -d .wheels ]; then $(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade \
		--root-user-action=ignore --target .gpu-site .wheels/*.whl; fi
	PYTHONPATH=.gpu-site$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -u -m benchmarks.gpu $(PARTS)
