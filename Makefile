PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
# With it, each of pytest's workers would compile all of the tests afresh.
unexport PYTHONDONTWRITEBYTECODE

NATIVE := setup.py $(wildcard launcher/* hpcprof/native/*/*.[ch] hpcprof/native/*/*.def)
BENCHMARKS ?= torch_steps torch_collectives torch_rates regions mpi_call listing stacks native_stacks startup ticks overhead polling waiting writer scale aggregate kernels \
	files inspect_scan page report many_ranks
# Most tests sleep or wait for a job, so there are more workers than cores.
WORKERS ?= 4
# `make test MARKS=` runs the slow tests too.
MARKS ?= not slow

SANITIZED := tests/native tests/measure/runtime tests/measure/api/test_monitor.py \
	tests/record/collectors/test_regions.py tests/record/collectors/test_phases.py \
	tests/record/collectors/native/test_one_tree.py tests/commands/test_trace.py \
	tests/jobs/test_waiting.py tests/record/collectors/native/test_growth.py \
	tests/measure/frameworks/test_torch_steps.py
# A sanitized sampler costs more, so it takes fewer samples than these two tests count on.
NEED_MANY_SAMPLES := test_python_and_numpy or test_depth_and_nodes
# These run dd, whose own call of aligned_alloc AddressSanitizer refuses.
RUN_DD := test_beside_another_library or test_a_rank_that_hangs_is_shown_with_its_file
# Under the sanitizers Python's objects come from malloc, so this case cannot tell them apart.
NEED_PYMALLOC := test_growth and objects

.PHONY: demo test sanitize lint bench accuracy soak wheels installs clean

demo: $(VENV)/.has-mpich
	rm -rf results/demo
	mpiexec -n 1 hpcprof run -c configs/hpcprof.yaml -o results/demo/n1 examples/train.py
	mpiexec -n 2 hpcprof run -c configs/hpcprof.yaml -o results/demo/n2 examples/train.py
	hpcprof report results/demo/n2
	hpcprof aggregate results/demo

test: $(VENV)/.has-mpich $(VENV)/.has-test
	pytest -n $(WORKERS) --dist loadfile -m "$(MARKS)" $(PYTEST_ARGS)

sanitize: $(VENV)/.has-mpich $(VENV)/.has-test
	tests/sanitize.sh $(VENV) -n 2 -m "sanitized or not slow" \
		-k "not ($(NEED_MANY_SAMPLES) or $(RUN_DD) or $(NEED_PYMALLOC))" $(SANITIZED) $(PYTEST_ARGS)

lint: $(VENV)/.has-lint
	ruff check .
	ruff format --check .
	mypy
	lint-imports
	$(CC) -fsyntax-only -Wall -Wextra -Werror launcher/*.c hpcprof/native/*/*.c \
		-isystem "$$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')"

bench: $(VENV)/.has-mpich $(VENV)/.has-test $(VENV)/.has-bench
	@set -e; for name in $(BENCHMARKS); do echo; echo "== $$name"; python -m benchmarks.$$name; done

accuracy: $(VENV)/.has-mpich $(VENV)/.has-test
	python -m benchmarks.accuracy $(ACCURACY_ARGS)

soak: $(VENV)/.has-mpich $(VENV)/.has-test
	python -m tests.soak

wheels:
	packaging/wheels

installs: wheels $(VENV)/.has-mpich $(VENV)/.has-test
	python -m tests.installs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra. An editable install also compiles the C parts, in place.
$(VENV)/.has-%: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

clean:
	rm -rf $(VENV) build dist results/demo *.egg-info hpcprof/native/*.so
