# Every target sets up what it needs in .venv. ARGS goes to pytest: make test ARGS="-k mean -x"
PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BIN := $(VENV)/bin
PY := $(BIN)/python
# cython-lint and auditwheel look for their helper programs on the path.
export PATH := $(abspath $(BIN)):$(PATH)
CYTHON_SOURCES := $(shell find src -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi' -o -name '*.h')

.PHONY: demo test lint bench sanitize test-sanitize test-collide wheel build clean

demo: build
	$(PY) examples/demo.py

test: build $(VENV)/.group-test
	$(PY) -m pytest $(ARGS)

lint: build $(VENV)/.group-test $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(filter-out %.h,$(CYTHON_SOURCES))
	$(BIN)/mypy
	$(PY) -m mypy.stubtest --mypy-config-file pyproject.toml --concise \
		--allowlist .ci/stubtest-allowlist --ignore-unused-allowlist hashfold

# bench/README.md lists the cases and the options.
bench: build $(VENV)/.group-bench
	$(PY) -m pytest -c bench/pytest.ini --benchmark-autosave $(if $(filter bench/%,$(ARGS)),,bench) $(ARGS)

# `build` makes the sdist and then the wheel from it, so a file missing from the sdist fails here.
wheel: $(VENV)/.group-wheel
	rm -rf dist wheelhouse
	$(PY) -m build
	$(BIN)/auditwheel repair --strip --wheel-dir wheelhouse dist/*.whl

clean:
	rm -rf build dist wheelhouse $(VENV)/.built
	find src -name '*.so' -delete

# The array tests on two checking builds, each in build/<mode>/lib so that src/ keeps the fast one.
sanitize: test-sanitize test-collide

NOT_ARRAY_TESTS := jobs dask redis examples docs

# libstdc++ is preloaded because ASan must find it at start-up to intercept PyArrow's exceptions.
# CPython does not free everything at exit, so leaks are left to the tests that look for them.
test-sanitize: RUN_WITH = \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 PYTHONMALLOC=malloc
# XXH3's vector code makes unaligned loads on purpose, which UBSan would report.
test-sanitize: export CPPFLAGS += -DXXH_VECTOR=0
test-collide: SELECT = -m "not large"

test-sanitize test-collide: test-%: $(VENV)/.installed $(VENV)/.group-test
	mkdir -p build/$*/lib && find build/$*/lib -name '*.py' -delete
	HASHFOLD_BUILD=$* $(PY) setup.py -q build -j$(JOBS) --build-base build/$* --build-lib build/$*/lib
	HASHFOLD_SANITIZE=1 HASHFOLD_BUILD=$* PYTHONPATH=$(abspath build/$*/lib) $(RUN_WITH) \
		$(PY) -m pytest tests --capture=sys $(SELECT) \
		$(foreach name,$(NOT_ARRAY_TESTS),--ignore-glob='tests/*$(name)*') $(ARGS)

build: $(VENV)/.built

$(VENV)/.built: $(CYTHON_SOURCES) setup.py | $(VENV)/.installed
	$(PY) setup.py -q build_ext --inplace -j$(JOBS)
	touch $@

$(VENV)/.installed: pyproject.toml $(VENV)/.group-build
	$(PY) -m pip install -q --no-build-isolation -e '.[dask,redis]'
	touch $@

$(VENV)/.group-%: pyproject.toml | $(VENV)/.created
	$(PY) -m pip install -q --group $*
	touch $@

$(VENV)/.created:
	test -x $(PY) || $(PYTHON) -m venv $(VENV)
	$(PY) -m pip install -q 'pip>=25.1'
	touch $@
