# The steps behind scripts/in-env, which sets $root. Each step is skipped while its inputs are unchanged.

fail() {
  echo "in-env: $*"
  exit 2
}

prepend() {
  case ":${!1:-}:" in
    *":$2:"*) ;;
    *) export "$1=$2${!1:+:${!1}}" ;;
  esac
}

# step NAME MESSAGE FILE... runs step_NAME unless it has already succeeded with these files.
step() {
  local name=$1 message=$2 stamp
  shift 2
  stamp=$({ echo "$ros $venv"; cat "$@"; } | sha256sum)
  [ "$(cat "$venv/.$name.stamp" 2>/dev/null)" = "$stamp" ] && return
  echo "in-env: $message"
  rm -f "$venv/.$name.stamp"
  if ! "step_$name" >"$venv/$name.log" 2>&1; then
    tail -n 30 "$venv/$name.log"
    fail "that failed; the whole log is in $venv/$name.log"
  fi
  echo "$stamp" >"$venv/.$name.stamp"
}

# Sets $wheels (a distribution, or empty with a sourced ROS), $ros (what a venv is marked with) and $venv.
choose_ros() {
  wheels=${G1_ROS_WHEELS:-}
  if [ -z "$wheels" ] && [ -n "${ROS_DISTRO:-}" ] && [ -n "${AMENT_PREFIX_PATH:-}" ] && [ "${G1_ROS_FROM:-}" != wheels ]; then
    ros=$ROS_DISTRO venv=$root/.venv
    export G1_ROS_FROM=$ros
  else
    case ${wheels:=jazzy} in
      jazzy) ros=wheels venv=$root/.venv ;;
      kilted) ros="kilted wheels" venv=$root/.venv-kilted ;;
      *) fail "G1_ROS_WHEELS is '$wheels'. It takes jazzy or kilted" ;;
    esac
    [ -z "${ROS_DISTRO:-}" ] || [ -z "${AMENT_PREFIX_PATH:-}" ] || [ "${G1_ROS_FROM:-}" = wheels ] ||
      fail "G1_ROS_WHEELS is set, and ROS 2 $ROS_DISTRO is sourced. Two can't share a process: unset it, or use a new shell"
    export G1_ROS_FROM=wheels
  fi
  venv=$(readlink -m "${G1_VENV:-$venv}")
}

create_venv() {
  local python=${PYTHON:-python3} options=()
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    fail "'$python' is not Python 3.10 or later. Set PYTHON to one"
  if [ -n "$wheels" ]; then
    [ "$(uname -sm)" = "Linux x86_64" ] && "$python" -c 'import sys; sys.exit(sys.version_info >= (3, 14))' ||
      fail "the ROS 2 wheels need Linux on x86_64 and Python 3.10 to 3.13. Set PYTHON, or install ROS 2 and source it"
  else
    "$python" -c 'import rclpy' 2>/dev/null ||
      fail "'$python' can't import the rclpy of ROS 2 $ros. Set PYTHON to the one that ROS uses, usually /usr/bin/python3"
    options=(--system-site-packages)
  fi
  "$root/scripts/build-messages" "$python"
  "$python" -m venv "${options[@]}" "$venv" ||
    fail "Python lacks its venv module. Install with: sudo apt install python3-venv"
  echo "$ros" >"$venv/.ros"
}

# write_starter MODULE FILE
write_starter() {
  sed "s/@MODULE@/$1/" "$root/scripts/starter.py.in" >"$2" && chmod +x "$2"
}

step_packages() {
  local options=(-r "$root/requirements/run.txt")
  if [ -n "$wheels" ]; then
    options+=(--no-deps -r "$root/requirements/ros-$wheels.txt")
  elif "$venv/bin/python" -c 'import numpy, sys; sys.exit(numpy.__version__[:2] != "1.")' 2>/dev/null; then
    # What a system compiled against NumPy 1.x, its ROS messages included, can't be relied on under 2.x.
    grep -v -E '^(numpy|ml-dtypes)==' "$root/requirements/run.txt" >"$venv/run.txt"
    options=(-r "$venv/run.txt" -r "$root/requirements/numpy1.txt")
  fi
  "$venv/bin/python" -m pip install "${options[@]}" || return
  write_starter g1_flight_recorder.cli "$venv/bin/g1-incident" && write_starter g1_state_tools.cli "$venv/bin/g1-state"
}

step_tests() {
  "$venv/bin/python" -m pip install -r "$root/requirements/test.txt"
}

step_messages() {
  "$root/scripts/build-messages" "$venv/bin/python" "$venv/messages"
}

# Gives `ros2 launch` and `ros2 run` the checkout's own launch files, profiles and nodes.
link_package() {
  local node starter module share=$venv/messages/share/g1_flight_recorder
  mkdir -p "$share/launch" # `ros2 launch` follows links to files, and not to folders.
  ln -sf "$root"/launch/*.py "$share/launch"
  ln -sfn "$root/config" "$share/config"
  for node in "$root"/g1_*/nodes/[a-z]*.py; do
    module=${node#"$root/"} module=${module%.py} starter=$venv/messages/lib/g1_flight_recorder/${module##*/}
    [ -x "$starter" ] || write_starter "${module//\//.}" "$starter"
  done
}

step_assets() {
  (cd "$root" && "$venv/bin/python" -m g1_flight_recorder.sim.assets)
}

set_up() {
  local pins=ros-$wheels
  [ -n "$wheels" ] || pins=numpy1

  [ -f "$venv/.ros" ] || create_venv
  [ "$(cat "$venv/.ros")" = "$ros" ] ||
    fail "$venv was made for ROS from '$(cat "$venv/.ros")', and this shell has '$ros'. Delete it, or set G1_VENV to another place"

  export VIRTUAL_ENV=$venv
  prepend PATH "$venv/bin"
  step packages "installing Python packages, about two minutes" "$root"/requirements/{"$pins",run}.txt
  if [ -n "${G1_WITH_TEST_TOOLS:-}" ]; then
    step tests "installing the test tools" "$root/requirements/test.txt"
    # A system ROS brings pytest plugins that were written for the system's older pytest.
    [ -n "$wheels" ] || export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTEST_PLUGINS=xdist.plugin,pytest_timeout
  fi

  if [ -n "$wheels" ]; then
    # The wheels restart Python to set the library path unless they are told that it is done.
    local libraries
    for libraries in "$venv"/lib/python3*/site-packages/ros_*.libs "$venv/lib"; do
      [ ! -d "$libraries" ] || prepend LD_LIBRARY_PATH "$libraries"
    done
    export _ROS_WHEELS_BOOTSTRAP_COMPLETE=1
    prepend AMENT_PREFIX_PATH "$venv"
    prepend CMAKE_PREFIX_PATH "$venv"
  fi
  step messages "building the ROS messages, about two minutes" "$root"/msg/*.msg "$root"/srv/*.srv \
    "$root/g1_flight_recorder/robots/wire.py"
  link_package

  prepend AMENT_PREFIX_PATH "$venv/messages"
  prepend LD_LIBRARY_PATH "$venv/messages/lib"
  # A system's `ros2` runs in the system's Python, and our launch files import what the venv has.
  [ -n "$wheels" ] || prepend PYTHONPATH "$(echo "$venv"/lib/python3*/site-packages)"
  prepend PYTHONPATH "$venv/messages/python"
  prepend PYTHONPATH "$root"
  step assets "downloading the G1's model and policy" "$root/g1_flight_recorder/sim/assets.py"
}
