#!/usr/bin/env bash
# `make sanitize`: runs the tests of the C parts under AddressSanitizer and UBSan.
# It builds a copy of the tree in build/sanitize, and leaves the normal build alone.
# Usage: tests/sanitize.sh VENV [PYTEST ARGUMENT]...
set -euo pipefail
venv=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
copy=$PWD/build/sanitize

rm -rf "$copy"
mkdir -p "$copy/reports"
tar -c --exclude='*.so' hpcprof launcher tests setup.* pyproject.toml README.md LICENSE |
    tar -x -C "$copy"
cd "$copy"

# The copy has an environment of its own, which borrows every other package from the normal one.
"$venv/bin/python" -m venv --without-pip .venv
packages=$(cd "$venv" && echo lib/python3*/site-packages)
echo "$venv/$packages" >".venv/$packages/borrowed.pth"
ln -s "$venv"/bin/{mpi*,hydra*} .venv/bin
ln -s "$venv"/lib/{lib*.so*,mpich} .venv/lib
rm -r .venv/include && ln -s "$venv/include" .venv
export PATH=$copy/.venv/bin:$PATH
sanitizers="-fsanitize=address,undefined -fno-sanitize-recover=all"
# Python's own flags include -fwrapv, which would hide signed overflows.
CC="${CC:-cc} $sanitizers" CFLAGS=-fno-wrapv \
    python -m pip install --quiet --no-deps --ignore-installed --editable .

# Reports go to files, so that one fails the run even where a test expects its job to die.
export ASAN_OPTIONS=log_path=$copy/reports/asan:detect_leaks=0:verify_asan_link_order=0
export UBSAN_OPTIONS=log_path=$copy/reports/ubsan:print_stacktrace=1
# Under AddressSanitizer, dlopen ignores the path by which mpi4py finds the mpich wheel.
export LD_LIBRARY_PATH=$venv/lib
status=0
LD_PRELOAD=$("${CC:-cc}" -print-file-name=libasan.so) PYTHONMALLOC=malloc \
    python -m pytest "$@" || status=$?
if [ -n "$(ls reports)" ]; then
    cat reports/*
    exit 1
fi
exit $status
