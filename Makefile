PYTHON ?= python3
BIN := .venv/bin
TESTS ?= tests
SOFTCUDA ?= ../shared/softcuda

.PHONY: demo test test-simulated-gpu lint test-lowest test-packages conda

demo: .venv/.installed
	$(BIN)/gpupca demo

test: .venv/.installed-test
	$(BIN)/pytest $(TESTS)

# The GPU tests on a software CUDA device, then those that bear on streams and devices in harder settings.
SIMULATED = $(SOFTCUDA)/run $(BIN)/pytest -k gpu
DEVICE_TESTS = tests/gpu/test_devices.py tests/backend/test_operations.py tests/solvers/test_operator.py
test-simulated-gpu: .venv/.installed-test
	$(BIN)/python -m pip install --quiet 'cupy-cuda13x==14.3.*'
	$(SOFTCUDA)/run $(BIN)/python -c 'from gpupca.backend.cuda import probe; probe(0)'
	$(SIMULATED) $(TESTS)
	SOFTCUDA_DEVICES=2 SOFTCUDA_ORDER=side-first $(SIMULATED) $(DEVICE_TESTS) tests/cluster
	SOFTCUDA_CARD=consumer CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=1 $(SIMULATED) $(DEVICE_TESTS) \
		tests/solvers/test_certificate.py tests/gpu/test_float16.py::test_hard_spectra

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests on the oldest versions that pyproject.toml allows. Needs uv.
test-lowest:
	uv venv --clear --python 3.14 .venv-lowest
	uv pip install --python .venv-lowest --compile-bytecode --resolution lowest-direct --editable '.[test]'
	.venv-lowest/bin/pytest $(TESTS)

# The wheel, the sdist and the last commit, each installed alone and run outside the checkout. Needs uv.
test-packages:
	uv build --clear --out-dir dist
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; cd "$$scratch"; \
	for package in "$(CURDIR)"/dist/*.whl "$(CURDIR)"/dist/*.tar.gz "git+file://$(CURDIR)"; do \
		uv venv --quiet --clear env; \
		uv pip install --quiet --python env "$$package"; \
		env/bin/gpupca demo; \
	done

# Builds the conda package, installs it in a new environment and runs the demo there. Needs rattler-build.
conda:
	rattler-build build --recipe conda-recipe --channel conda-forge --output-dir build/conda

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@
