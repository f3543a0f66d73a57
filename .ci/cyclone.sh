#!/usr/bin/env bash
# Sets up Cyclone DDS 0.10.2, the G1's version, and Unitree's types, for the tests that otherwise skip.
set -euo pipefail
cd "$(dirname "$0")/.."
export G1_WITH_TEST_TOOLS=1

source .ci/common.bash
install_build_tools

# That version has no wheel for Python 3.11 or later.
if ! scripts/in-env python test/support/cyclone.py; then
  python310=$(scripts/in-env printenv VIRTUAL_ENV)/python310
  [ -x "$python310/bin/python" ] || micromamba create --yes --quiet --prefix "$python310" --channel conda-forge python=3.10
  G1_PYTHON310=$python310/bin/python scripts/in-env python test/support/cyclone.py
fi
scripts/in-env python test/support/unitree_types.py
