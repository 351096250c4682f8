PYTHON ?= python3
# The development environment's torch. Users keep whichever they have.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: setup setup-xla setup-newest bytecode test test-main test-xla test-oldest test-newest check lint fuzz demo examples benchmark docs image act

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

setup-xla: .venv-xla/.installed

# torch_xla needs a torch of its own version. With PyPI's CUDA build of that, this takes 7 GB.
.venv-xla/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-xla
	.venv-xla/bin/pip install --quiet torch==2.9.0 torch_xla==2.9.0 torchvision==0.24.0 timm \
	  --editable '.[test]'
	touch $@

setup-newest: .venv-newest/.installed

# Whatever torch is newest, with the torchvision that timm needs. It takes about 7 GB.
.venv-newest/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-newest
	.venv-newest/bin/pip install --quiet --upgrade torch torchvision timm transformers \
	  --editable '.[onnx,test]'
	touch $@

# torch_xla is built for x86-64 Linux alone. Elsewhere its tests are skipped, visibly.
HAS_XLA := $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m))

# Three things from outside PyPI. Where one can't be had, its tests are skipped, visibly.
.venv/bin/chromium: | setup
	@command -v chromium || command -v google-chrome || { [ "$$(id -u)" = 0 ] && command -v apt-get \
	  && apt-get update -qq && apt-get install -qq --yes --no-install-recommends chromium > /dev/null; } || true
	@if browser=$$(command -v chromium || command -v google-chrome); then ln -sf "$$browser" $@; fi

.venv/bin/actionlint: | setup
	@if command -v actionlint; then ln -sf "$$(command -v actionlint)" $@; \
	elif command -v micromamba; then \
	  micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/conda" --channel conda-forge actionlint shellcheck \
	  && ln -sf ../conda/bin/actionlint ../conda/bin/shellcheck $(BIN); fi

.venv/api.github.com.json: | setup
	@if command -v npm; then cd .venv && archive=$$(npm pack --silent @octokit/openapi@24.0.0) \
	  && tar --extract --file "$$archive" --strip-components 2 package/generated/$(@F) \
	  && rm "$$archive"; fi

# The second environment installs while the first does, and while the tests that don't need it run.
test:
	$(MAKE) --jobs lint test-main $(if $(HAS_XLA),test-xla)

# The tests start the command hundreds of times, whatever PYTHONDONTWRITEBYTECODE says.
bytecode: setup
	$(BIN)/python -m compileall -q gate

test-main: bytecode .venv/bin/chromium .venv/bin/actionlint .venv/api.github.com.json
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not xla"

# The tests of what differs between versions of torch: its operators, its private parts, and the
# numbers in stored files.
BY_VERSION := test_copies test_devices test_trials \
  changes/test_rounding changes/test_stored changes/test_weights_and_inputs

# XLA, and those tests on the oldest torch.
test-xla: bytecode setup-xla
	.venv-xla/bin/pytest -p no:cacheprovider $(BY_VERSION:%=tests/worker/%.py)
	$(BIN)/pytest -p no:cacheprovider -m xla

# Not part of `test`, for its time. Run it before a release.
test-oldest: bytecode setup-xla
	.venv-xla/bin/pytest -p no:cacheprovider tests/worker --ignore tests/worker/backends

# Not part of `test`, as a release of torch's can fail it.
test-newest: setup-newest
	.venv-newest/bin/pytest -p no:cacheprovider --numprocesses 2 --dist loadfile -m "not xla" tests/worker
	$(MAKE) benchmark BENCHMARKS=zoo PARTS=small

# The lint, and the tests that need no torch.
check: lint
	$(BIN)/pytest --numprocesses 2 --quiet tests/compat/test_checks.py tests/github tests/judge \
	  tests/repo/test_git.py tests/report/test_summary.py tests/spec tests/stats tests/store/test_baseline.py tests/test_parsers.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

FUZZ_SECONDS ?= 120
fuzz: setup
	$(BIN)/pip install --quiet atheris
	for name in spec table results metrics; do \
	  $(BIN)/python tests/fuzz.py $$name -max_total_time=$(FUZZ_SECONDS) -timeout=10 || exit; done

demo: setup
	$(BIN)/python examples/demo/demo.py

# Downloads three pretrained models, about 700 MB.
examples: setup
	$(BIN)/torchgate run examples/pretrained/torchgate.yaml

# One of them: `make benchmark BENCHMARKS=scale`, or with `PARTS=cold` a part of it.
BENCHMARKS ?= suites changes training adoption environments correctness zoo generation quality timing verdict large memory backends scale tables causes mutations
WITH_TIMM := changes zoo
benchmark: export PYTHONPATH := $(CURDIR)/benchmarks:$(CURDIR)/benchmarks/correctness
benchmark: $(addprefix benchmark-,$(BENCHMARKS))

benchmark-%: setup
	$(BIN)/python benchmarks/$*/run.py $(PARTS)

# It runs timm's tests in that environment, and the others' in its own.
benchmark-suites: setup-newest

$(addprefix benchmark-,$(WITH_TIMM)): benchmark-%: setup-newest
	.venv-newest/bin/python benchmarks/$*/run.py $(PARTS)

# The trainers that only this benchmark uses. pip keeps the torch that is installed.
benchmark-training: setup
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[trainers]'
	$(BIN)/python benchmarks/training/run.py $(PARTS)

# In the machine's own Python, which has the torch for its card.
benchmark-gpu:
	$(PYTHON) benchmarks/gpu/run.py $(PARTS)

image:
	image/check.sh

.venv/act/bin/act: | setup
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/act" --channel conda-forge act

# Both actions on a pull request. The container's needs root, and the image of `make image`.
act: .venv/act/bin/act
	PATH="$(CURDIR)/.venv/act/bin:$$PATH" $(BIN)/pytest tests/act/check_actions.py

docs: setup
	$(BIN)/python docs/reference.py
	$(BIN)/python docs/action_reference.py
