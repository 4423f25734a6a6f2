# Each target builds the environment that it needs, with nothing but Python 3.11+ and make.
PYTHON ?= python3
COCO ?= ../shared/data/coco
LONGTAIL ?= ../shared/data/longtail

.PHONY: demo test lint test-browser test-frameworks test-install test-lowest test-releases bench clean

demo: .venv/.ready
	.venv/bin/evenfeed demo

test: .venv/.ready
	.venv/bin/pytest -m "not framework and not browser"
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$$cache" .venv/bin/pytest -m kernel

lint: .venv-lint/.ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

test-browser: .venv/.ready
	.venv/bin/pytest -m browser --fail-on-skip

test-frameworks: .venv-frameworks/.ready
	.venv-frameworks/bin/pytest -m framework --fail-on-skip

test-install: .venv-lint/.ready
	bash .ci/install-test .venv-lint/bin/python

test-lowest: .venv-lowest/.ready
	.venv-lowest/bin/pytest -m "not framework and not browser"

test-releases: .venv/.ready
	EVENFEED_LONG=1 .venv/bin/pytest tests/releases

bench: .venv-bench/.ready
	.venv-bench/bin/python -m benchmarks $(COCO) $(LONGTAIL) $(ARGS)

clean:
	rm -rf .venv .venv-lint .venv-frameworks .venv-lowest .venv-bench

define environment
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(1)
endef

.venv/.ready: pyproject.toml
	$(call environment,--editable ".[test]")
	touch $@

.venv-lint/.ready: pyproject.toml
	$(call environment,--editable ".[lint]")
	touch $@

.venv-frameworks/.ready: pyproject.toml tests/requirements-frameworks.txt tests/requirements-no-deps.txt
	$(call environment,--editable ".[test]" --requirement tests/requirements-frameworks.txt)
	$(@D)/bin/python -m pip install --quiet --no-deps --requirement tests/requirements-no-deps.txt
	touch $@

# pip cannot choose the lowest versions, and uv can.
.venv-lowest/.ready: pyproject.toml
	$(call environment,uv)
	$(@D)/bin/uv pip install --quiet --python $(@D) --upgrade --resolution lowest-direct --editable ".[test]"
	touch $@

.venv-bench/.ready: pyproject.toml benchmarks/requirements.txt benchmarks/requirements-no-deps.txt
	$(call environment,--editable ".[test]" --requirement benchmarks/requirements.txt)
	$(@D)/bin/python -m pip install --quiet --no-deps --requirement benchmarks/requirements-no-deps.txt
	touch $@
