# Every target installs what it needs into $(VENV), so Python 3.11+ and make are enough.
PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cuda
JOBS ?= 2
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
QUICK := tests/kspace/test_fourier.py tests/test_phantom.py \
	$(patsubst %,tests/dicom/test_%.py,decoding geometry parser slices) \
	$(patsubst %,tests/node/test_%.py,leases settings)

.PHONY: demo test test-quick lint picture image-check gpu-check gpu-wheels

demo: $(VENV)/.installed
	$(BIN)/cinesr demo

# A file's tests share their peers, so each file stays in one process. Reordering would leave the
# files with few tests, which are the slowest, for last.
test: $(VENV)/.installed-dev
	@echo "All the tests take about ten minutes on two cores; make test-quick, under a minute."
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick: $(VENV)/.installed-dev
	$(BIN)/pytest -k 'not postgresql' $(QUICK) $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The README's pictures, from the shipped weights. Needs Chromium and DCMTK.
picture: $(VENV)/.installed-dev
	$(BIN)/python -m docs.make_pictures docs/images

# Builds the Dockerfile's CPU image and runs it. Needs root, buildah, debootstrap and DCMTK.
image-check: $(VENV)/.installed-dev
	$(BIN)/python -m tests.deploy.image $(ARGS)

# These two use $(PYTHON) and its own PyTorch instead of $(VENV). See docs/gpus.md.
gpu-check: | wheelhouse
	$(PYTHON) -m benchmarks.gpu_check run --device $(DEVICE)

gpu-wheels wheelhouse:
	$(PYTHON) -m benchmarks.gpu_check wheels $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing cinesr and PyTorch into $(VENV). The first time takes a few minutes."
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing cinesr and its test tools into $(VENV). The first time takes a few minutes."
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.installed
