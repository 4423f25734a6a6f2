# Each target builds the environment that it needs, with nothing but Python 3.11+ and make.
PYTHON ?= python3
COCO ?= ../shared/data/coco
LONGTAIL ?= ../shared/data/longtail
SPEECH ?= ../shared/data/speech
CAMVID ?= ../shared/data/semantic/camvid
AQUARIUM ?= ../shared/data/aquarium
# What `bench-release` runs: the benchmarks of the pipeline that need no peer.
ONLY ?= release_recipes release_cached release_reading release_splitting python_calls own_pieces large_pastes gil interference release_first_run
# A process for each core. One that has finished its share takes tests from the others.
PARALLEL ?= --numprocesses=logical --maxprocesses=4 --dist=worksteal
PLAIN = not framework and not browser and not pretrained

# uv installs no bytecode, so Python must be allowed to keep what it compiles on the first import.
unexport PYTHONDONTWRITEBYTECODE
# Trust the same certificates as the rest of the system, instead of uv's own list.
export UV_SYSTEM_CERTS ?= true

.PHONY: demo pictures test test-plain test-bounds lint test-browser test-frameworks test-gpu test-rfdetr test-install test-lowest weights test-pretrained bench evidence bench-release clean

demo: .venv/.demo
	.venv/bin/evenfeed demo

test: test-plain test-bounds

test-plain: .venv/.ready
	.venv/bin/pytest $(PARALLEL) -m "$(PLAIN)"

# Most of its time is compiling, which a second process would only repeat.
test-bounds: .venv/.ready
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
	.venv-frameworks/bin/pytest $(PARALLEL) -m framework --fail-on-skip

test-gpu: .venv-frameworks/.ready
	.venv-frameworks/bin/python -m benchmarks.gpu $(ARGS)

# RF-DETR needs other versions than the rest, so its packages lie in a folder of their own.
test-rfdetr: .venv-frameworks/.ready
	.venv/bin/uv pip install --quiet --python .venv-frameworks --target .venv-frameworks/rfdetr \
	--no-deps --requirement tests/frameworks/rfdetr_packages.txt
	PYTHONPATH=.venv-frameworks/rfdetr .venv-frameworks/bin/pytest tests/frameworks/rfdetr_check.py

test-install: .venv-lint/.ready
	bash .ci/install-test .venv-lint/bin/python

test-lowest: .venv-lowest/.ready
	.venv-lowest/bin/pytest $(PARALLEL) -m "$(PLAIN)"

weights: .venv-frameworks/.ready
	.venv-frameworks/bin/hf download facebook/detr-resnet-50 config.json model.safetensors
	.venv-frameworks/bin/hf download timm/resnet18.a1_in1k config.json model.safetensors

test-pretrained: .venv-frameworks/.ready
	.venv-frameworks/bin/pytest -m pretrained --fail-on-skip --capture=no

pictures: .venv-frameworks/.ready
	.venv-frameworks/bin/python -m tests.docs.pictures $(ARGS)

bench: .venv-bench/.ready
	.venv-bench/bin/python -m benchmarks $(COCO) $(LONGTAIL) $(SPEECH) $(CAMVID) $(AQUARIUM) $(ARGS)

evidence: .venv-bench/.ready
	.venv-bench/bin/python -m benchmarks.evidence $(AQUARIUM) $(CAMVID) $(ARGS)

bench-release: .venv-bench-release/.ready
	.venv-bench-release/bin/python -m benchmarks $(COCO) --only $(ONLY) $(ARGS)

clean:
	rm -rf .venv .venv-lint .venv-frameworks .venv-lowest .venv-bench .venv-bench-release

# uv installs several times as fast as pip. It does not read pip's settings, so pip takes over where
# uv fails, as it does behind a private index.
define install
	.venv/bin/uv pip install --quiet --python $(@D) $(1) || \
	.venv/bin/python -m pip --python $(@D)/bin/python install --quiet $(1)
endef

define environment
	$(PYTHON) -m venv --without-pip $(@D)
	$(call install,$(1))
endef

.venv/.uv:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	touch $@

.venv/.demo: pyproject.toml | .venv/.uv
	$(call install,--editable .)
	touch $@

.venv/.ready: pyproject.toml | .venv/.uv
	$(call install,--editable ".[test]")
	touch $@

.venv-lint/.ready: pyproject.toml | .venv/.uv
	$(call environment,--editable ".[lint]")
	touch $@

.venv-frameworks/.ready: pyproject.toml $(wildcard tests/requirements*.txt) | .venv/.uv
	$(call environment,--editable ".[test]" --requirement tests/requirements-frameworks.txt)
	$(call install,--no-deps --requirement tests/requirements-no-deps.txt)
	touch $@

# Only uv can choose the lowest versions.
.venv-lowest/.ready: pyproject.toml | .venv/.uv
	$(PYTHON) -m venv --without-pip $(@D)
	.venv/bin/uv pip install --quiet --python $(@D) --upgrade --resolution lowest-direct --editable ".[test]"
	touch $@

.venv-bench/.ready: pyproject.toml $(wildcard benchmarks/requirements*.txt) | .venv/.uv
	$(call environment,--editable ".[test]" --requirement benchmarks/requirements.txt)
	$(call install,--no-deps --requirement benchmarks/requirements-no-deps.txt)
	touch $@

.venv-bench-release/.ready: pyproject.toml benchmarks/requirements-release.txt | .venv/.uv
	$(call environment,--editable ".[test]" --requirement benchmarks/requirements-release.txt)
	touch $@
