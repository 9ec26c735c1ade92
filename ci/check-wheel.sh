#!/bin/bash
# Take cibuildwheel's steps without its container: build the wheel (from the source distribution), repair it
# and test it. Then do the same test on `pip install git+file://`, which takes the last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export PYUNWIND_REQUIRE_NATIVE=1 PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

"${PYTHON:-python3}" -m venv tools
tools/bin/pip install build cibuildwheel auditwheel patchelf

for machine in x86_64 aarch64; do
  builds=$(cd "$root" && "$work/tools/bin/cibuildwheel" --platform linux --archs $machine --print-build-identifiers)
  [ "$builds" = "cp310-manylinux_$machine" ] || { echo "cibuildwheel would build: $builds" >&2; exit 1; }
done

tools/bin/python -m build --quiet --outdir dist "$root"
PATH=$work/tools/bin:$PATH auditwheel repair --wheel-dir wheelhouse dist/*.whl

check() {
  "${PYTHON:-python3}" -m venv --clear clean
  clean/bin/pip install "$1"
  clean/bin/python "$root/ci/check_installed.py"
}
check wheelhouse/pyunwind-*-py3-none-manylinux*.whl
check "git+file://$root"
