# Shared by the scripts beside it.

install_page=$PWD/docs/install.md

# documented NAME prints the block of commands that follows <!-- run: NAME --> in docs/install.md.
documented() {
  sed -n "/^<!-- run: $1 -->\$/,/^\`\`\`\$/p" "$install_page" | sed '1,2d;$d' | grep . ||
    echo "echo 'docs/install.md has no block $1' >&2; exit 1"
}

install_build_tools() {
  local commands
  commands=$(documented build-tools)
  # shellcheck disable=SC2086
  if ! dpkg --status ${commands#sudo apt install} &>/dev/null; then
    apt-get update
    eval "${commands#sudo } --yes --no-install-recommends"
  fi
}

# Sets $scratch, which is removed at the end unless G1_KEEP_SCRATCH is set. Nothing of a project environment stays.
make_scratch() {
  unset G1_VENV G1_ROS_FROM G1_ROS_WHEELS G1_WITH_TEST_TOOLS VIRTUAL_ENV PYTHONPATH
  unset ROS_DISTRO AMENT_PREFIX_PATH CMAKE_PREFIX_PATH _ROS_WHEELS_BOOTSTRAP_COMPLETE
  scratch=$(mktemp -d)
  if [ -n "${G1_KEEP_SCRATCH:-}" ]; then
    echo "Keeping $scratch"
  else
    trap 'rm -rf "$scratch"' EXIT
  fi
}

stage() {
  echo "== ${SECONDS} s: $*"
}
