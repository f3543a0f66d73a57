#!/usr/bin/env bash
# Installs HEAD by the commands of docs/install.md, outside the checkout, and runs its main jobs there.
# Arguments choose among the routes, which are the functions route_* below.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source .ci/common.bash
install_build_tools
make_scratch
checkout=$PWD real_home=$HOME head=$scratch/head system=$scratch/system-ros
git clone --quiet . "$head"
install_page=$head/docs/install.md

# Each route has a home of its own, and shares the caches. The pins keep a new release from failing this script.
export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
export PIP_QUIET=1 PIP_NO_COMPILE=0 PIP_CONSTRAINT=$scratch/pins.txt
grep -v -E '^(numpy|ml-dtypes)==' "$head/requirements/run.txt" >"$PIP_CONSTRAINT"

# Runs a block of the page as it stands, but for the place of a system's ROS. ROS's setup files read unset variables.
follow() {
  set +u
  eval "$(documented "$1" | sed "s|/opt/ros/jazzy|$system|")"
  set -u
}

clone_into() {
  git clone --quiet "$head" "$HOME/$1"
}

# follow_in_clone NAME... leaves no clone behind, so an install that needs one fails.
follow_in_clone() {
  local name
  clone_into clone
  cd ~/clone
  for name; do follow "$name"; done
  cd ~
  rm -rf clone
}

follow_in_workspace() {
  clone_into workspace/src/g1_flight_recorder
  cd ~/workspace
  follow "$1"
}

run_jobs() {
  cd "$(mktemp -d -p ~)"
  "${python:-python}" "$head/test/support/installed_jobs.py" "$@"
}

# A stand-in for /opt/ros/jazzy: the ROS wheels in a prefix that only a setup.bash makes known, beside NumPy 1.x and
# what rosdep would take from apt for package.xml.
make_system_ros() {
  [ ! -f "$system/setup.bash" ] || return 0
  local from_apt packages
  mapfile -t from_apt < <(sed -n 's|.*<exec_depend>python3-\(.*\)<.*|\1|p' "$head/package.xml" | sed s/^yaml$/PyYAML/)
  /usr/bin/python3 -m venv "$system"
  "$system/bin/pip" install -r "$head/requirements/ros-jazzy.txt" "${from_apt[@]}" "numpy<2"
  packages=$(echo "$system"/lib/python3*/site-packages)
  mkdir "$system/on-path"
  ln -s ../bin/colcon "$system/on-path"
  cat >"$system/setup.bash" <<END
export ROS_DISTRO=jazzy AMENT_PREFIX_PATH=$system PYTHONPATH=$packages PATH=$system/on-path:/usr/bin:\$PATH
export LD_LIBRARY_PATH=$system/lib$(printf ':%s' "$packages"/ros_*.libs)
END
}

rosdep() {
  echo "rosdep is not run: the stand-in has those packages"
}

route_pip() {
  follow_in_clone venv pip-wheel
  run_jobs offline without-ros
  pip uninstall --yes g1_flight_recorder
  follow_in_clone pip
  run_jobs offline pages
}

# The robot is played from the checkout's own environment.
route_dds() {
  follow_in_clone venv pip-dds
  local program=$VIRTUAL_ENV/bin/g1-incident folder=$HOME/work
  deactivate
  mkdir "$folder"
  HOME=$real_home G1_WITH_TEST_TOOLS=1 "$checkout/scripts/in-env" \
    env --chdir "$head/test" python -m support.installed_dds "$folder" "$program"
}

route_git() {
  follow_in_clone venv ros-wheels pip-git
  run_jobs pip-nodes demo
}

route_colcon() {
  follow venv
  follow_in_workspace colcon-wheels
  run_jobs offline pages colcon-nodes demo
}

route_system_pip() {
  make_system_ros
  follow_in_clone pip-system
  run_jobs pip-nodes
}

route_system_colcon() {
  make_system_ros
  follow_in_workspace colcon-system
  python=python3 run_jobs offline colcon-nodes
}

route_system_checkout() {
  make_system_ros
  source "$system/setup.bash"
  clone_into clone
  cd ~/clone
  follow checkout
  scripts/in-env python -c "import numpy, rclpy; assert rclpy.__file__.startswith('$system') and numpy.__version__ < '2'"
  make test ARGS=test/nodes/test_names.py
}

run_routes() {
  for route; do
    stage "$route"
    mkdir "$scratch/$route"
    (
      export HOME=$scratch/$route
      "route_$route"
    ) 2>&1 | sed --unbuffered "s/^/$route: /"
  done
}

[ $# -gt 0 ] || set -- pip dds git colcon system_pip system_colcon system_checkout
on_wheels=() on_system=()
for route; do
  if [[ $route == system_* ]]; then on_system+=("$route"); else on_wheels+=("$route"); fi
done
# Most of a route's time is on one core, so two run at once. Those that share the system's stand-in take turns.
run_routes "${on_wheels[@]}" &
first=$!
run_routes "${on_system[@]}" &
second=$! status=0
wait "$first" || status=$?
wait "$second" || status=$?
[ "$status" -eq 0 ] || exit "$status"
stage "passed"
