PYTHON ?= python3
VENV ?= .venv
GPU_PACKAGES ?= 'torch>=2.11' 'triton>=3.6'
BIN := $(abspath $(VENV))/bin
# The editable install rebuilds on import, and looks for its tools on the path.
export PATH := $(BIN):$(PATH)

.PHONY: setup demo test test-gpu lint bench clean

setup: $(VENV)/.base

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'meson-python>=0.18' 'cython>=3.1' ninja
	@echo "Compiling the kernels..."
	$(BIN)/pip install --quiet --no-build-isolation -Cbuild-dir=build/dev --editable .
	touch $@

$(VENV)/.extra-%: $(VENV)/.base
	$(BIN)/pip install --quiet --no-build-isolation -Cbuild-dir=build/dev --editable '.[$*]'
	touch $@

demo: $(VENV)/.extra-all
	$(BIN)/emcore fit examples/faithful.csv -k 1-9 --plot build/faithful.png

test: $(VENV)/.extra-test
	$(BIN)/pytest $(ARGS)

# On the GPU if there is one, and otherwise in Triton's interpreter.
test-gpu: $(VENV)/.extra-test
	$(BIN)/pip install --quiet $(GPU_PACKAGES)
	$(BIN)/pytest tests/gpu $(ARGS)

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(wildcard src/*.pyx src/*.pxd src/*.pxi src/*/*.pxi)
	$(BIN)/mypy
	@# The variable hides the editable install, so that the source folder is what is read.
	MESONPY_EDITABLE_SKIP=$(CURDIR)/build/dev $(BIN)/lint-imports --no-cache --no-logo

bench: $(VENV)/.extra-bench
	$(BIN)/pytest bench --benchmark-columns=min,median,max,rounds $(ARGS)

clean:
	rm -rf build $(VENV)
