# Each target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
PACKAGES := api autograd compiler debug devices nn ops training transforms
OFFLINE = PYTHONPATH="$(CURDIR)/build/linked$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON)

.PHONY: chart demo distilgpt2 resnet18 test test-gpu test-pretrained lint docs bench bench-gpu bench-pretrained check-install FORCE
# Two runs of pip must not share one environment.
.NOTPARALLEL:

demo: .venv/with-tutorials
	$(BIN)/python examples/mnist.py

# These download their weights from huggingface.co, as does test-pretrained.
distilgpt2 resnet18: .venv/with-examples
	$(BIN)/python examples/$@.py

# make test ARGS="-k conv -n 0"
test: .venv/with-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

# Offline, with the packages that $(PYTHON) already has. CuPy compiles thousands of kernels, each on one core.
test-gpu: build/linked
	$(OFFLINE) -m pytest --gpu -m gpu $$($(PYTHON) -c "import xdist" 2>/dev/null && echo --numprocesses auto --maxprocesses 12) $(ARGS)

test-pretrained: .venv/with-test-pretrained
	$(BIN)/python -m pytest tests/test_pretrained.py -m downloads $(ARGS)

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p gradmaker
	$(BIN)/lint-imports

# Into out/manual. Its search box needs a server: python3 -m http.server --bind localhost -d out/manual
docs: .venv/with-docs
	$(BIN)/python -m mkdocs build

# make bench ARGS="cnn gpt --sizes odd"
bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

# The chart in the README, from the results of the last `make bench`.
chart: .venv/with-tutorials
	$(BIN)/python -m benchmarks.chart out/benchmarks.json docs/pictures/speed.svg

# Offline, like test-gpu. make bench-gpu ARGS="gpt --sizes huge --runners jit torch_compile"
bench-gpu: build/linked
	$(OFFLINE) -m benchmarks.gpu $(ARGS)

# make bench-pretrained ARGS="--models resnet18 --runners jit"
bench-pretrained: .venv/with-bench
	$(BIN)/python -m benchmarks.pretrained $(ARGS)

check-install:
	PYTHON="$(PYTHON)" .ci/check-install

# The source tree as the package gradmaker, without installing it.
build/linked: FORCE
	@rm -rf $@ && mkdir -p $@/gradmaker
	@ln -s $(addprefix ../../../,$(filter-out api api/__pycache__,$(wildcard api/* $(PACKAGES)))) $@/gradmaker

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The package and one of its extras. Only a strict editable install shows mypy and editors the
# folders under the name gradmaker. It links each file, so it is redone when files come or go.
.venv/with-%: pyproject.toml build/sources.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]" --config-settings editable_mode=strict
	@touch $@

# Rewritten only when the list changes. It lives beside the links, so that deleting them reinstalls.
build/sources.txt: FORCE
	@mkdir -p build
	@find $(wildcard $(PACKAGES)) -name __pycache__ -prune -o -type f ! -name '.*' -print | LC_ALL=C sort > $@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi
