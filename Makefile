PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
OLDEST := .venv-oldest
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# Container images often set this, and every process that a test starts would then compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint oldest generated

demo: $(VENV)/base-installed
	$(BIN)/fixwing build examples/vibration.toml -o out

test: lint
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The demo, and the tests that lean most on other packages, with each at the oldest version that pyproject.toml allows.
oldest: $(VENV)/dev-installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --requirements pyproject.toml --extra all
	$(BIN)/uv pip install --quiet --python $(OLDEST) --no-deps --editable .
	$(BIN)/uv pip install --quiet --python $(OLDEST) $$(grep -E '^(hypothesis|pytest|pytest-xdist)==' constraints.txt)
	$(OLDEST)/bin/fixwing build examples/vibration.toml -o $(OLDEST)/out
	$(OLDEST)/bin/pytest --numprocesses auto --dist worksteal --quiet --disable-warnings \
		tests/machines/test_packages.py tests/logs tests/c_code/test_profile.py tests/quantised/test_tflite_files.py \
		tests/onnx_import/test_exports.py tests/onnx_import/test_external_weights.py tests/onnx_import/test_ops.py

generated: $(VENV)/base-installed
	$(BIN)/python firmware/regenerate.py
	$(BIN)/python hls/regenerate.py

$(VENV)/base-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev-installed: $(VENV)/base-installed
	$(INSTALL) --editable '.[dev]'
	touch $@
