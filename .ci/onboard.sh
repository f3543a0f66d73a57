#!/usr/bin/env bash
# Packs for aarch64, installs that under emulation with no network, and has it record a fall.
# The robot's stand-in is Debian 11, which has Ubuntu 20.04's C library, with no Python and no compiler.
# It is too slow for .ci/run, so run it when the pack or its dependencies change.
# It needs Linux 6.7 or later. An argument names a file that is already packed.
set -euo pipefail
pack=${1:+$(readlink -f "$1")}
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source .ci/common.bash
dpkg --status qemu-user-static &>/dev/null || { apt-get update && apt-get install --yes --no-install-recommends qemu-user-static; }
make_scratch
source scripts/onboard/debian.bash

if [ -z "$pack" ]; then
  stage "packing"
  pack=$scratch/g1-recorder-aarch64.run
  scripts/pack-onboard --out "$pack"
fi

stage "installing"
robot=$scratch/robot
unpack_debian bullseye aarch64 "$robot" dash coreutils sed tar gzip systemd
mkdir -p "$robot"/{dev,proc,root,run,sys,tmp} "$robot$scratch/work" "$scratch/work"
echo root:x:0:0::/root:/bin/sh >"$robot/etc/passwd"
cp "$pack" "$robot/tmp/pack.run"
# No systemd runs there, so systemctl enables the service and does not start it.
env ROS_DOMAIN_ID=42 SYSTEMD_OFFLINE=1 unshare --map-root-user --mount --net .ci/emulate.sh "$robot" "$scratch/work" sh -ec '
  sh /tmp/pack.run --service --profile g1_29dof --interface lo
  /opt/g1-flight-recorder/bin/python3 -c "import h5py, onnx, onnxruntime"
  systemctl is-enabled g1-flight-recorder'

stage "recording"
G1_WITH_TEST_TOOLS=1 scripts/in-env env --chdir test python -m support.installed_dds "$scratch/work" \
  unshare --map-root-user --mount "$PWD/.ci/emulate.sh" "$robot" "$scratch/work" g1-incident
stage "passed"
