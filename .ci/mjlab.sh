#!/usr/bin/env bash
# Runs the wrapper's tests on real mjlab and rsl_rl, on the CPU and with no ROS. Arguments go to pytest.
# mjlab pins its own MuJoCo, so its 2 GB environment is apart from the project's own, in .venv-mjlab.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

venv=$PWD/.venv-mjlab
wanted=$(cat .ci/mjlab.sh requirements/mjlab.txt | sha256sum)
if [ "$wanted" != "$(cat "$venv/.installed" 2>/dev/null)" ]; then
  python3 -m venv "$venv"
  nice "$venv/bin/pip" install -q --no-compile torch==2.13.0
  # rsl_rl asks for torchvision and never imports it. That would pull another torch, with several GB of CUDA.
  nice "$venv/bin/pip" install -q --no-compile --no-deps -r requirements/mjlab.txt
  echo "$wanted" >"$venv/.installed"
fi

# Warp compiles its kernels on first use, which takes a minute.
export OMP_NUM_THREADS=1 WANDB_MODE=disabled WARP_CACHE_PATH=$venv/kernels
# The tests skip without mjlab, which must not pass for success here.
"$venv/bin/python" -c "import mjlab.tasks, rsl_rl.runners"
exec "$venv/bin/python" -m pytest test/training/test_mjlab.py "$@"
