#!/usr/bin/env bash
# Runs the tests in test/training/ on real mjlab and rsl_rl, on the CPU and with no ROS. Arguments go to pytest.
# mjlab pins its own MuJoCo, so its environment is apart from the project's own, in .venv-mjlab.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
