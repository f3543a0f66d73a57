#!/usr/bin/env bash
# The demo, the quick tests and the tests of what ROS distributions do differently, with everything changed at once:
# ROS 2 Kilted, Python 3.10, NumPy 1.x, a new clone of HEAD in a path with a space, and a user who is not root.
# Arguments replace the list of the latter tests.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source .ci/common.bash
install_build_tools
make_scratch

clone="$scratch/my robots/g1 flight recorder"
git clone --quiet --no-hardlinks . "$clone"
mkdir "$scratch/home"
as_user=(env -u PYENV_ROOT -u XDG_CACHE_HOME HOME="$scratch/home" G1_ROS_WHEELS=kilted)
if [ -n "${G1_TEST_DATA:-}" ]; then # The other user may not reach the original.
  cp -rL "$G1_TEST_DATA" "$scratch/home/data"
  chmod -R u+w "$scratch/home/data"
  export G1_TEST_DATA=$scratch/home/data
fi
if [ "$(id -u)" -eq 0 ]; then
  chmod 755 "$scratch"
  chown -R nobody: "$scratch/home" "$clone"
  as_user=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "${as_user[@]}" USER=nobody LOGNAME=nobody)
fi
cd "$clone"

PYTHON=${G1_PYTHON310:-python3.10}
if ! "${as_user[@]}" "$PYTHON" -c 'import ensurepip' 2>/dev/null; then
  micromamba create --yes --quiet --always-copy --prefix "$scratch/python" --channel conda-forge python=3.10
  PYTHON=$scratch/python/bin/python
fi
export PYTHON G1_PYTHON310=$PYTHON

stage "setting up"
"${as_user[@]}" G1_WITH_TEST_TOOLS=1 scripts/in-env python -m pip install --quiet -r requirements/numpy1.txt
"${as_user[@]}" scripts/in-env python -c '
import importlib.metadata, os, sys, numpy
found = os.geteuid() != 0, sys.version_info[:2], numpy.__version__[0], importlib.metadata.version("ros-rclpy")[0]
assert found == (True, (3, 10), "1", "9"), found'

stage "make demo"
"${as_user[@]}" scripts/in-env python test/support/unitree_types.py & # The demo's nodes take turns, and leave a core free.
types=$!
"${as_user[@]}" bash -ec "$(documented checkout)"
wait "$types"

stage "make test-quick"
"${as_user[@]}" make test-quick

stage "the tests that differ on Kilted"
[ $# -gt 0 ] || set -- test/cdr test/nodes/test_{fastdds,names,real_robot,recorder_intake,recorder_acceptance}.py
"${as_user[@]}" make test ARGS="$*"
stage "passed"
