# Every target sets up .venv on first use.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/ready
export PATH := $(BIN):$(PATH)
# Some notebooks download weights. This is long enough for a slow mirror; a value of weeks overflows in httpcore2.
export HF_HUB_ETAG_TIMEOUT := 300

.PHONY: setup demo test lint test-gpu bench docs

setup: $(READY)

$(READY): settings.ini pyproject.toml setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	ln -sf nbdev-test $(BIN)/nbdev_test
	touch $@

demo: $(READY)
	$(BIN)/python -c 'from ipnet_hoi.demo import demo; raise SystemExit(demo())'

# These tests send signals to their own process. After the rest of the suite, that has ended in a segmentation fault
# whose cause is not known, so they get fresh processes.
SIGNAL_TESTS := tests/test_runs.py tests/test_sources.py tests/test_video.py tests/test_live.py

# One thread in each of two processes is faster than two threads in one.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/nbdev_test --n-workers 2
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses 2 $(addprefix --ignore=,$(SIGNAL_TESTS))
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses 2 $(SIGNAL_TESTS)

lint: $(READY)
	$(BIN)/python tests/check_export.py
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/ruff check --isolated --select F ipnet_hoi
	$(BIN)/mypy ipnet_hoi
	$(BIN)/lint-imports --no-cache

test-gpu: $(READY)
	$(BIN)/python -m pytest --quiet tests/test_gpu.py

bench: $(READY)
	$(BIN)/python -m bench $(ONLY)

# Needs Quarto: https://quarto.org/docs/get-started
docs: $(READY)
	$(BIN)/nbdev-docs
	$(BIN)/nbdev-readme
