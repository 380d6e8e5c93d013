# Each target installs what it needs into $(VENV), and builds what has changed.
# With `VENV=`, the environment of $(PYTHON) is used as it is, and nothing is downloaded.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/dev
CMAKE_ARGS ?=
PYTEST_ARGS ?=
BENCH_ARGS ?=
QUICK ?=
ONLY ?=
PACKAGE_ARGS ?=
CUDA_BUILD ?= build/cuda
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# Each pytest process starts a thread on every core, so more of them get in each other's way.
TEST_JOBS ?= 2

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

# The first GPU's architecture, as 90, and nvcc's major version. Each is empty if there is none.
GPU = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9]*\)\.\([0-9]\)$$/\1\2/p')
NVCC = $(shell nvcc --version 2>/dev/null | sed -n 's/.*release \([0-9]*\).*/\1/p')
CUDAARCHS ?= $(patsubst 90,90a,$(or $(GPU),90))-real

# Before version 4.4, make looks for a simple command on the PATH that it was started with.
SHELL := /usr/bin/env bash
.NOTPARALLEL:
.PHONY: help demo test test-paths test-clang sanitize bench lint format check-package check-all clean
.PHONY: test-torch test-onnx public-api build configure test-cuda test-emulator test-gpu bench-cuda build-cuda configure-cuda

help:  ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: $(call needs,demo) build  ## Train a small network on handwritten digits
	$(PY) examples/digits.py

test: $(call needs,test) configure  ## Run the C++ tests, then the Python tests
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error
	$(PY) -m pytest -n $(TEST_JOBS) $(PYTEST_ARGS)

test-torch: $(call needs,test torch) build  ## Test pyconvops.torch in full, with PyTorch's own cases and Inductor
	$(PY) -m pytest -n $(TEST_JOBS) -m "slow or not slow" tests/pytorch $(PYTEST_ARGS)

test-onnx: $(call needs,test torch) build  ## Test pyconvops.onnx in full, with ONNX's own cases and whole models
	$(PY) -m pytest -n $(TEST_JOBS) -m "slow or not slow" -rP tests/onnx_models $(PYTEST_ARGS)

bench: $(call needs,bench) build  ## Time us beside our peers; narrow it with FAMILY=3x3, or see BENCH_ARGS=-h
	$(PY) -m benchmarks $(if $(FAMILY),--family $(FAMILY)) $(BENCH_ARGS)

test-paths: $(call needs,build)  ## Run the C++ tests on emulated AVX2, AVX-512 and NEON; QUICK=1 for less
	$(PY) tools/run_cpp_tests.py emulators --jobs $(JOBS) $(if $(QUICK),--quick)

test-clang: $(call needs,build)  ## Build with clang 16 and libc++, and run the C++ tests; QUICK=1 for less
	$(PY) tools/run_cpp_tests.py clang --jobs $(JOBS) $(if $(QUICK),--quick)

sanitize: $(call needs,build)  ## Run the C++ tests under ASan, UBSan and TSan; QUICK=1 or ONLY=address for less
	$(PY) tools/run_cpp_tests.py sanitizers $(ONLY) --jobs $(JOBS) $(if $(QUICK),--quick)

test-cuda:  ## Test the CUDA kernels: on an emulator, then as far as nvcc and a GPU allow
	@echo "Emulator: yes. Compiled by nvcc: $(if $(NVCC),yes,no). On a GPU: $(if $(and $(NVCC),$(GPU)),yes,no)."
	$(MAKE) test-emulator $(if $(NVCC),$(if $(GPU),test-gpu,build-cuda))

test-emulator: $(call needs,test) configure-cuda  ## Test the CUDA kernels on the emulator alone
	cmake --build $(CUDA_BUILD) -j $(JOBS) --target _cpu cuda_tests
	ctest --test-dir $(CUDA_BUILD) -j $(JOBS) --output-on-failure --no-tests=error -R '^cuda\.'
	$(PY) -m pytest --emulate-cuda=$(CUDA_BUILD) tests/cuda $(PYTEST_ARGS)
	$(PY) -m pytest --emulate-cuda=$(CUDA_BUILD) --cupy -n $(TEST_JOBS) $(PYTEST_ARGS)

test-gpu: $(call needs,test) build-cuda
	$(if $(VENV),$(MAKE) $(call needs,cuda$(NVCC)))
	$(PY) -m pytest --cupy $(PYTEST_ARGS)
	$(PY) -m pytest tests/cuda $(PYTEST_ARGS)
	PYTHONPATH=$$PYTHONPATH:tests/support compute-sanitizer --error-exitcode 1 $(PY) tests/cuda/sanitized_run.py

bench-cuda: $(call needs,torch) build-cuda  ## Time us beside cuDNN; it takes FAMILY and BENCH_ARGS too
	$(if $(VENV),$(MAKE) $(call needs,cuda$(NVCC)))
	$(PY) -m benchmarks cuda_float32 cuda_float16 cuda_calls $(if $(FAMILY),--family $(FAMILY)) $(BENCH_ARGS)

lint: $(call needs,lint) configure  ## Run ruff, mypy, clang-format and clang-tidy
	ruff format --check .
	ruff check .
	mypy
	@echo clang-format && clang-format --dry-run --Werror $(CXX_SOURCES)
	$(PY) tools/run_clang_tidy.py $(BUILD) $(JOBS)

format: $(call needs,lint)  ## Format the Python and the C++
	ruff format .
	@echo clang-format && clang-format -i $(CXX_SOURCES)

public-api: $(call needs,test torch) build  ## Write the list of public names and signatures again
	PYTHONPATH=$$PYTHONPATH:tests/support $(PY) tests/project/test_public_api.py > tests/project/public_api.txt

check-package: $(call needs,package)  ## Test wheels from an sdist, on the oldest and the newest Python
	$(PY) tools/check_package.py $(PACKAGE_ARGS)

check-all: PYTEST_ARGS = -m "slow or not slow" --hypothesis-profile=thorough
check-all: $(call needs,torch) lint test test-cuda test-paths test-clang sanitize check-package  ## Every check, each in its full form

build: configure  ## Build the CPU modules in place
	cmake --build $(BUILD) -j $(JOBS) --target _cpu

configure: $(call needs,build)
	$(CONFIGURE) -B $(BUILD) -DCONVOPS_TESTS=ON -DCONVOPS_CUDA=OFF

build-cuda: configure-cuda  ## Build the CPU and CUDA modules in place
	cmake --build $(CUDA_BUILD) -j $(JOBS) --target _cpu _cuda

# In this build, a kernel that spills registers fails the build.
configure-cuda: $(call needs,build)
	$(CONFIGURE) -B $(CUDA_BUILD) -DCONVOPS_TESTS=ON -DCONVOPS_CUDA_EMULATOR=ON \
	  -DCONVOPS_CUDA=$(if $(NVCC),ON,OFF) '-DCMAKE_CUDA_ARCHITECTURES=$(CUDAARCHS)'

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
