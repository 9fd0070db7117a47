PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# uv takes minutes less than pip. It trusts the system's certificates here, and reads a mirror from UV_INDEX_URL.
INSTALL = UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --python $(BIN)/python --editable

.PHONY: demo test test-slow test-connect seaweedfs lint bench

demo: $(VENV)/.demo
	$(BIN)/python -m outfold.jobs.flights

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile

# In the files' own order, the long deployments start first and the short tests fill the gaps.
test-slow: $(VENV)/.dev seaweedfs
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m slow

test-connect: $(VENV)/.dev
	$(BIN)/python -m tests.deployments.through_connect -n 2 -m 'slow or not slow' --ignore tests/deployments

# mypy and import-linter cannot follow an editable install that renames folders, so they read the package through two links.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/outfold
	ln -s $(CURDIR)/encoders/* $(CURDIR)/jobs build/typed/outfold
	MYPYPATH=build/typed $(BIN)/mypy -p outfold
	cd build/typed && $(abspath $(BIN))/lint-imports --no-cache --config $(CURDIR)/setup.cfg

bench: $(VENV)/.dev
	$(INSTALL) '.[benchmarks]'
	$(BIN)/python -m benchmarks.speed

# The S3 store of the slow tier, unless there is a `weed` on the PATH.
seaweedfs:
	command -v weed || test -x build/seaweedfs/bin/weed || \
		micromamba create --quiet --yes --prefix $(CURDIR)/build/seaweedfs --channel conda-forge seaweedfs

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/.demo: setup.cfg | $(BIN)/uv
	$(INSTALL) '.[spark,demo]'
	touch $@

# The jars are fetched once here, so that test workers do not race for them.
$(VENV)/.dev: setup.cfg | $(BIN)/uv
	$(INSTALL) '.[spark,demo,plots,models,dev]'
	$(BIN)/python -c 'from outfold.jobs import session; session.get()'
	touch $@
