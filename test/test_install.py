"""What the install routes say and ship. .ci/install.sh runs the routes themselves."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from g1_flight_recorder.resources import VERSION

ROOT = Path(__file__).resolve().parents[1]
BUILD_TOOLS = ("cc", "c++", "make", "cmake")
APT_COMMAND = "sudo apt install build-essential cmake"


def path_without(tmp_path, missing):
    """A PATH with what the scripts use, less one tool."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for tool in {"bash", "dirname", "readlink", "mkdir", "flock", "uname", *BUILD_TOOLS} - {missing}:
        (folder / tool).symlink_to(shutil.which(tool))
    return str(folder)


def in_env(tmp_path, **variables):
    """scripts/in-env in a shell that has nothing set up."""
    environment = {"PATH": os.environ["PATH"], "PYTHON": os.path.realpath(sys.executable), **variables}
    environment["G1_VENV"] = str(tmp_path / "new venv")
    command = [ROOT / "scripts/in-env", "echo", "ran"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert not (tmp_path / "new venv/bin").exists()
    return done.stderr


def setup_py(tmp_path, **variables):
    """The step of a pip install that is ours."""
    steps = ["egg_info", "--egg-base", tmp_path, "build_py", "--build-lib", tmp_path / "lib"]
    command = [sys.executable, "setup.py", "--quiet", *steps]
    return subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, check=False)


@pytest.mark.slow
@pytest.mark.parametrize("missing", BUILD_TOOLS)
def test_in_env_names_a_missing_build_tool_and_how_to_get_it_before_installing_anything(tmp_path, missing):
    message = in_env(tmp_path, PATH=path_without(tmp_path, missing))
    assert f"needs: {missing}." in message and APT_COMMAND in message


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"G1_ROS_WHEELS": "humble"}, "It takes jazzy or kilted"),
        ({"G1_ROS_WHEELS": "kilted", "ROS_DISTRO": "jazzy", "AMENT_PREFIX_PATH": "/opt/ros/jazzy"}, "jazzy is sourced"),
        ({"PYTHON": "false"}, "not Python 3.10 or later"),
        ({"ROS_DISTRO": "humble", "AMENT_PREFIX_PATH": "/opt/ros/humble"}, "can't import the rclpy of ROS 2 humble"),
    ],
)
def test_in_env_refuses_a_ros_that_it_could_not_run(tmp_path, variables, said):
    assert said in in_env(tmp_path, **variables)


def test_in_env_never_mixes_two_distributions_in_one_venv(tmp_path):
    (tmp_path / "new venv").mkdir()
    (tmp_path / "new venv/.ros").write_text("wheels\n")
    assert "this shell has 'kilted wheels'" in in_env(tmp_path, G1_ROS_WHEELS="kilted")


@pytest.mark.slow
def test_pip_beside_ros_without_cmake_gives_both_ways_out(tmp_path):
    done = setup_py(tmp_path, PATH=path_without(tmp_path, "cmake"), G1_BUILD_MESSAGES="1")
    assert done.returncode and APT_COMMAND in done.stderr and "G1_BUILD_MESSAGES=0" in done.stderr


@pytest.mark.slow
def test_pip_ships_every_file_of_the_packages_and_finds_its_profiles(tmp_path):
    done = setup_py(tmp_path, G1_BUILD_MESSAGES="0")
    assert done.returncode == 0, done.stderr
    sources = [path for path in ROOT.glob("g1_*/**/*.*") if not re.search(r"__pycache__|\.egg-info", str(path))]
    assert sources and [path for path in sources if not (tmp_path / "lib" / path.relative_to(ROOT)).exists()] == []
    ask = "from g1_flight_recorder.resources import share_dir; print(share_dir('config'))"
    config = Path(subprocess.check_output([sys.executable, "-c", ask], cwd=tmp_path / "lib", text=True).strip())
    assert tmp_path.resolve() in config.parents and (config / "dds/fastdds.xml").is_file()


def test_ci_runs_every_block_of_the_install_page():
    page = (ROOT / "docs/install.md").read_text()
    blocks = re.findall(r"^<!-- run: (\S+) -->\n```sh$", page, re.M)
    assert len(set(blocks)) == page.count("```") / 2 > 0
    called = re.findall(r"^\.ci/\w+\.sh$", (ROOT / ".ci/run").read_text(), re.M)
    scripts = "".join((ROOT / script).read_text() for script in (".ci/common.bash", *called))
    followed = " ".join(re.findall(r"(?:^ +follow\w*|\$\(documented) ([a-z][a-z -]+)", scripts, re.M))
    assert set(followed.split()) == set(blocks)
    routes = re.search(r"set -- (.*)", (ROOT / ".ci/install.sh").read_text())[1]
    assert routes.split() == re.findall(r"^route_(\w+)", scripts, re.M)


def test_the_three_versions_agree():
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == VERSION
    assert f'\nversion = "{VERSION}"\n' in (ROOT / "pyproject.toml").read_text()


def test_colcon_installs_a_starter_for_every_node():
    listed = " ".join(re.findall(r"foreach\(node (.*)\)", (ROOT / "CMakeLists.txt").read_text())).split()
    assert sorted(listed) == sorted(path.stem for path in ROOT.glob("g1_*/nodes/[a-z]*.py"))


def test_package_xml_declares_every_ros_package_that_is_imported():
    source = "".join(path.read_text() for glob in ("g1_*/**/*.py", "launch/*.py") for path in ROOT.glob(glob))
    imported = set(
        re.findall(r"^\s*(?:from|import) (\w+_(?:msgs|srvs|interfaces)|rclpy|launch\w*|ament\w+)", source, re.M)
    )
    declared = {item.text for item in ElementTree.parse(ROOT / "package.xml").iter() if item.tag.endswith("depend")}
    assert "rclpy" in imported and imported <= declared


@pytest.mark.parametrize("version", ["3.6.9", "3.8.10", "3.9.18"])
def test_an_old_python_is_told_which_one_is_needed(version):
    ast.parse((ROOT / "setup.py").read_text(), feature_version=(3, 6))
    pretend = f"import sys; sys.version, sys.version_info = {version!r}, ({version.replace('.', ',')})"
    script = f"{pretend}; sys.modules['functools'] = sys.modules['setuptools'] = None; exec(open('setup.py').read())"
    done = subprocess.run([sys.executable, "-Sc", script], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1
    assert f"needs Python 3.10 or later, and this is Python {version}." in done.stderr


def test_the_colcon_route_gets_every_dependency_from_rosdep_or_from_pip():
    listed = re.search(r"^dependencies = (\[.*?^\])", (ROOT / "pyproject.toml").read_text(), re.M | re.S)[1]
    needed = {re.match(r"\w+", each)[0].replace("PyYAML", "yaml") for each in ast.literal_eval(listed)}
    from_rosdep = re.findall(r"<exec_depend>python3-(\w+)", (ROOT / "package.xml").read_text())
    from_pip = re.findall(r"\w+", re.search(r"pip install --target .*", (ROOT / "docs/install.md").read_text())[0])
    assert needed <= {*from_rosdep, *from_pip}


@pytest.mark.slow
def test_the_sdist_has_what_every_route_builds_from(tmp_path):
    source = tmp_path / "source"
    files = subprocess.check_output(
        ["git", "ls-files", ":!test", ":!docs", ":!benchmarks"], cwd=ROOT, text=True
    ).split()
    for name in files:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    command = [sys.executable, "setup.py", "--quiet", "egg_info"]
    subprocess.run(command, cwd=source, env=os.environ | {"G1_BUILD_MESSAGES": "0"}, capture_output=True, check=True)
    packed = (source / "g1_flight_recorder.egg-info/SOURCES.txt").read_text().split()
    assert {name for name in files if "/" in name and not name.startswith(".")} <= set(packed)
