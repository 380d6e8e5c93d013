# Each target installs what it needs into $(VENV), and builds what has changed.
# With `VENV=`, the environment of $(PYTHON) is used as it is, and nothing is downloaded.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/dev
CMAKE_ARGS ?=
PYTEST_ARGS ?=
BENCH_ARGS ?=
PACKAGE_ARGS ?=
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

# $(call needs,GROUPS) is the prerequisites that install these dependency groups of pyproject.toml.
ifeq ($(VENV),)
  PY := $(shell $(PYTHON) -c 'import sys; print(sys.executable)')
  needs =
else
  PY := $(abspath $(VENV))/bin/python
  needs = $(addprefix $(VENV)/.has-,$(1))
endif
export PATH := $(dir $(PY)):$(PATH)
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))

CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DPython_EXECUTABLE=$(PY) $(CMAKE_ARGS)
CXX_SOURCES = $(shell find csrc cuda tests benchmarks -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh' 2>/dev/null)

# Before version 4.4, make looks for a simple command on the PATH that it was started with.
SHELL := /usr/bin/env bash
.NOTPARALLEL:
.PHONY: help demo test bench lint format check-package check-all build configure clean

help:  ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: $(call needs,demo) build  ## Train a small network on handwritten digits
	$(PY) examples/digits.py

test: $(call needs,test) configure  ## Run the C++ tests, then the Python tests
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error
	$(PY) -m pytest $(PYTEST_ARGS)

bench: $(call needs,bench) build  ## Time us beside PyTorch; narrow it with FAMILY=3x3, or see BENCH_ARGS=-h
	$(PY) -m benchmarks $(if $(FAMILY),--family $(FAMILY)) $(BENCH_ARGS)

lint: $(call needs,lint) configure  ## Run ruff, mypy, clang-format and clang-tidy
	ruff format --check .
	ruff check .
	mypy
	@echo clang-format && clang-format --dry-run --Werror $(CXX_SOURCES)
	$(PY) tools/run_clang_tidy.py $(BUILD) $(JOBS)

format: $(call needs,lint)  ## Format the Python and the C++
	ruff format .
	@echo clang-format && clang-format -i $(CXX_SOURCES)

check-package: $(call needs,package)  ## Build an sdist and its wheel; test that with the oldest NumPy
	$(PY) tools/check_package.py $(PACKAGE_ARGS)

check-all: PYTEST_ARGS = -m "slow or not slow" --hypothesis-profile=thorough
check-all: $(call needs,torch) lint test check-package  ## Every check, each in its full form

build: configure  ## Build the CPU modules in place
	cmake --build $(BUILD) -j $(JOBS) --target _cpu

configure: $(call needs,build)
	$(CONFIGURE) -B $(BUILD) -DCONVOPS_TESTS=ON -DCONVOPS_CUDA=OFF

clean:  ## Remove what was built, but keep the environment
	rm -rf build dist *.egg-info pyconvops/*.so

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet 'pip>=25.1'
	echo $(CURDIR) > "$$($(PY) -c 'import site; print(site.getsitepackages()[0])')/checkout.pth"
	touch $@

$(VENV)/.has-%: pyproject.toml $(VENV)/.created
	$(PY) -m pip install --quiet --group $*
	touch $@
