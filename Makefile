PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# uv takes minutes less than pip. It trusts the system's certificates here, and reads a mirror from UV_INDEX_URL.
INSTALL = UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --python $(BIN)/python --editable

HAS_JAVA = "$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1
PYTEST = $(BIN)/pytest -n 2 --dist loadfile
# uv leaves the compiling to Python, which would otherwise do it again in every process.
unexport PYTHONDONTWRITEBYTECODE

COMET = org.apache.datafusion:comet-spark-spark4.1_2.13:1.2.0
WITH_COMET = --driver-class-path $(CURDIR)/build/comet/comet.jar --conf spark.plugins=org.apache.spark.CometPlugin \
	--conf spark.shuffle.manager=org.apache.spark.sql.comet.execution.shuffle.CometShuffleManager \
	--conf spark.memory.offHeap.enabled=true --conf spark.memory.offHeap.size=8g
COMET_PYTHON = OUTFOLD_ENGINE=spark PYSPARK_SUBMIT_ARGS='$(WITH_COMET) pyspark-shell' build/comet/bin/python
COMET_SCENARIOS ?= kfold apply as_of

.PHONY: demo demo-spark test test-ci test-wide test-all test-connect test-comet seaweedfs valkey azurite fake-gcs lint docs bench bench-comet

# In an environment of its own, which has no Spark.
demo: build/demo/.installed
	build/demo/bin/python -m outfold.jobs.flights

demo-spark: $(VENV)/.demo
	OUTFOLD_ENGINE=spark $(BIN)/python -m outfold.jobs.flights

# setup.cfg explains the marks.
test: $(VENV)/.dev
	$(PYTEST) -m 'not (spark or slow or wide)'
	@if $(HAS_JAVA); then $(BIN)/pytest -m short; \
	else echo 'Skipped the tests on real Spark, because there is no Java.'; fi

# In the files' own order, the long deployments start first and the short tests fill the gaps.
test-ci: $(VENV)/.jars seaweedfs valkey azurite
	$(PYTEST) --no-loadscope-reorder -m '(spark or slow) and not wide' --cov encoders/spark --cov-report term:skip-covered

test-wide: $(VENV)/.jars seaweedfs valkey azurite fake-gcs
	$(PYTEST) --no-loadscope-reorder -m wide

test-all: lint docs test test-ci test-wide test-comet

test-comet: build/comet/comet.jar
	$(COMET_PYTHON) -m pytest -m spark tests/engine/under_comet.py tests/schemes/test_against_oracle.py \
		tests/schemes/test_cases.py tests/schemes/test_activity.py tests/inputs/test_stability.py tests/inputs/test_folds.py

test-connect: $(VENV)/.jars
	$(BIN)/python -m tests.deployments.through_connect -n 2 -m spark --ignore tests/deployments

# mypy and import-linter cannot follow an editable install that renames folders, so they read the package through two links.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/outfold
	ln -s $(CURDIR)/encoders/* $(CURDIR)/jobs build/typed/outfold
	MYPYPATH=build/typed $(BIN)/mypy -p outfold
	cd build/typed && $(abspath $(BIN))/lint-imports --no-cache --config $(CURDIR)/setup.cfg

# The pages keep their places beside the files that they link to, so the same links work here and on GitHub.
docs: $(VENV)/.docs
	rm -rf build/manual && mkdir -p build/manual/pages build/manual/source
	cp -R *.md docs conf notebooks benchmarks build/manual/pages
	cp -R encoders build/manual/source/outfold && cp -R jobs build/manual/source/outfold
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# EARLIER is a Python that has an earlier release, against which the work of one process is timed.
bench: $(VENV)/.dev
	$(INSTALL) '.[benchmarks]'
	$(BIN)/python -m benchmarks.in_process
	$(BIN)/python -m benchmarks.lookup
	$(BIN)/python -m benchmarks.live
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.spine
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.cluster
	$(BIN)/python -m benchmarks.syncing
	$(if $(EARLIER),$(BIN)/python -m benchmarks.embedded $(EARLIER))
	$(BIN)/python -m benchmarks.publishing
	$(BIN)/python -m benchmarks.versions
	$(MAKE) bench-comet

bench-comet: build/comet/comet.jar
	$(COMET_PYTHON) -m benchmarks.speed $(COMET_SCENARIOS)

# The S3 store of the deployments' tests, unless there is a `weed` on the PATH.
seaweedfs:
	command -v weed || test -x build/seaweedfs/bin/weed || \
		micromamba create --quiet --yes --prefix $(CURDIR)/build/seaweedfs --channel conda-forge seaweedfs

# One of the live rates' tests runs on Valkey.
valkey:
	command -v valkey-server || test -x build/valkey/bin/valkey-server || \
		micromamba create --quiet --yes --prefix $(CURDIR)/build/valkey --channel conda-forge valkey-server

# The emulators of Azure's and Google's storage. conda-forge has no fake-gcs-server, so Go builds it, which takes minutes.
azurite:
	test -x build/azurite/node_modules/.bin/azurite-blob || \
		npm install --prefix build/azurite --no-audit --no-fund --ignore-scripts --loglevel error azurite@3.37.0

fake-gcs:
	test -x build/fake-gcs/fake-gcs-server || \
		GOBIN=$(CURDIR)/build/fake-gcs go install github.com/fsouza/fake-gcs-server@v1.56.1

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/.demo: setup.cfg | $(BIN)/uv
	$(INSTALL) '.[spark,demo]'
	touch $@

build/demo/.installed: setup.cfg | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python build/demo
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --python build/demo/bin/python --editable '.[local,demo]'
	touch $@

# Comet is built for one release of Spark, so it has an environment of its own. spark-submit fetches the jar.
build/comet/comet.jar: setup.cfg | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python build/comet
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --python build/comet/bin/python --editable . \
		pyspark==4.1.1 delta-spark==4.1.0 'pandas<3' deltalake pytest chispa polars 'duckdb>=1.4' adbc-driver-manager
	touch build/comet/nothing.py
	PATH=$(CURDIR)/build/comet/bin:$$PATH spark-submit --conf spark.jars.ivy=$(CURDIR)/build/comet/ivy \
		--packages $(COMET) build/comet/nothing.py 2>build/comet/ivy.log || { cat build/comet/ivy.log; exit 1; }
	cp build/comet/ivy/jars/*comet-spark-*.jar $@

$(VENV)/.dev: setup.cfg | $(BIN)/uv
	$(INSTALL) '.[spark,demo,plots,models,dev]'
	touch $@

$(VENV)/.docs: setup.cfg | $(BIN)/uv
	$(INSTALL) '.[docs]'
	touch $@

# The jars are fetched once here, so that test workers do not race for them.
$(VENV)/.jars: $(VENV)/.dev
	$(BIN)/python -c 'from outfold.jobs import session; session.get(engine="spark")'
	touch $@
