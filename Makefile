PYTHON ?= python3
JETPACK_PYTHON ?= python3.10

# Some tests import ONNX Runtime before edgeood, which would otherwise set this.
export ORT_DISABLE_TELEMETRY = 1

DEVICE ?= .venv-device

.PHONY: demo device device-watch device-tensorrt test test-sweeps test-device test-jetpack test-arm arm install-gpu

demo: .venv-demo/ready
	.venv-demo/bin/edgeood demo

# pip stays outside, since it would take a tenth of the room. Python compiles only what it comes to import.
INTO_DEVICE = .venv-pip/bin/pip --python $(DEVICE)/bin/python install -q --no-compile --no-warn-conflicts

device: .venv-pip/ready
	$(PYTHON) -m venv --without-pip $(DEVICE)
	$(INTO_DEVICE) --no-deps --group device .

# For `watch`, `record` and videos.
device-watch: device
	$(INTO_DEVICE) --group device-watch

# For an engine on a Jetson, whose TensorRT is among the system's packages.
device-tensorrt: device
	$(INTO_DEVICE) --group device-tensorrt
	$(PYTHON) -m venv --without-pip --system-site-packages $(DEVICE)

# Only the test of the C++ example needs ONNX Runtime's C++ package, and cmake. Without them it is skipped.
ONNXRUNTIME_ROOT ?= $(if $(and $(shell command -v micromamba),$(shell command -v cmake)),$(CURDIR)/.onnxruntime)

test: .venv/ready $(ONNXRUNTIME_ROOT)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	ONNXRUNTIME_ROOT=$(ONNXRUNTIME_ROOT) .venv/bin/pytest -q -n auto --maxprocesses 4 -m "not sweep"

test-sweeps: .venv/ready
	.venv/bin/pytest -q -n auto --maxprocesses 4 -m sweep

test-device: .venv/ready
	rm -rf .venv-test-device .venv-test-watch
	$(MAKE) device DEVICE=.venv-test-device
	$(MAKE) device-watch DEVICE=.venv-test-watch
	DEVICE_FOLDER=.venv-test-device DEVICE_COMMAND="'$(CURDIR)/.venv-test-device/bin/edgeood'" \
	WATCH_COMMAND="'$(CURDIR)/.venv-test-watch/bin/edgeood'" .venv/bin/pytest -q tests/device

# JetPack 6's set-up: Python 3.10, ONNX Runtime 1.23, NumPy 1 and no torch. It tests the built wheel, not the checkout.
test-jetpack:
	$(JETPACK_PYTHON) -m venv .venv-jetpack
	.venv-jetpack/bin/pip install -q ".[test,deepstream]" "onnxruntime==1.23.*"
	.venv-jetpack/bin/pytest -q -n auto --maxprocesses 4 -m "not sweep"

# The built wheel on aarch64 wheels under qemu, against this machine. It needs Debian 12's apt.
test-arm: arm
	.arm/host/bin/pip install -q ".[demo]" pytest hypothesis
	.arm/host/bin/pip install -q --no-deps --no-compile --upgrade --target .arm/device .
	DEVICE_FOLDER=.arm/device DEVICE_COMMAND="env 'PYTHONPATH=$(CURDIR)/.arm/device' '$(CURDIR)/.arm/bin/python' -S -m edgeood" \
	EDGEOOD_TEST_ARM=1 .arm/host/bin/pytest -q tests/arm tests/device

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
	.venv-demo/bin/pip install -q -e ".[demo]"
	touch $@

.venv-pip/ready:
	$(PYTHON) -m venv .venv-pip
	.venv-pip/bin/pip install -q "pip>=25.1"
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
