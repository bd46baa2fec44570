PYTHON ?= python3
JETPACK_PYTHON ?= python3.10

# Some tests import ONNX Runtime before edgeood, which would otherwise set this.
export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo test test-jetpack test-arm arm install-gpu

demo: .venv-demo/ready
	.venv-demo/bin/edgeood demo

# Only the test of the C++ example needs ONNX Runtime's C++ package, and cmake. Without them it is skipped.
ONNXRUNTIME_ROOT ?= $(if $(and $(shell command -v micromamba),$(shell command -v cmake)),$(CURDIR)/.onnxruntime)

test: .venv/ready $(ONNXRUNTIME_ROOT)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	ONNXRUNTIME_ROOT=$(ONNXRUNTIME_ROOT) .venv/bin/pytest -q -n auto --maxprocesses 4

# JetPack 6's set-up: Python 3.10, ONNX Runtime 1.23, NumPy 1 and no torch. It tests the built wheel, not the checkout.
test-jetpack:
	$(JETPACK_PYTHON) -m venv .venv-jetpack
	.venv-jetpack/bin/pip install -q ".[test,deepstream]" "onnxruntime==1.23.*"
	.venv-jetpack/bin/pytest -q -n auto --maxprocesses 4

# The built wheel on aarch64 wheels under qemu, against this machine. It needs Debian 12's apt.
test-arm: arm
	.arm/host/bin/pip install -q . pytest hypothesis
	EDGEOOD_TEST_ARM=1 .arm/host/bin/pytest -q tests/arm

# After this, `tests/arm/edgeood ...` runs any command under the emulator. Make it again after changing the source.
arm: .arm/ready
	.arm/host/bin/pip install -q --no-deps --upgrade --target .arm/lib/python3.*/site-packages .

# Into the active environment; CUDA=12 is for drivers before 580. Both ONNX Runtime wheels own one module, so the GPU's
# is laid over the other. Nothing is uninstalled first, since pip might then find nothing to put back.
install-gpu:
	$(PYTHON) -m pip install ".[$(if $(filter 12,$(CUDA)),gpu-cu12,gpu)]"
	version=$$($(PYTHON) -c 'from importlib.metadata import version; print(version("onnxruntime-gpu"))') && \
	$(PYTHON) -m pip install "onnxruntime-gpu[cuda,cudnn]==$$version" && \
	$(PYTHON) -m pip install --force-reinstall --no-deps "onnxruntime-gpu==$$version"

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e .
	touch $@

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e ".[dev]"
	touch $@

$(CURDIR)/.onnxruntime:
	micromamba create -q -y -p $@ -c conda-forge 'onnxruntime-cpp=*=*_cpu'

.arm/ready: pyproject.toml tests/arm/install tests/arm/boards.py
	PYTHON=$(PYTHON) tests/arm/install
	touch $@
