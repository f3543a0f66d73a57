"""The installer and the service's unit. .ci/onboard.sh packs a real archive and records with it."""

import getpass
import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
ONBOARD = ROOT / "scripts/onboard"
G1 = ("--profile", "g1_29dof", "--interface", "lo")
# What the installer asks of its Python is only that it runs.
PYTHON = "#!/bin/sh\nexit {status}\n"


def packed(folder, version, arch=None, status=0):
    """The real installer in front of a small archive."""
    tree = folder / f"tree-{version}"
    for part in ("bin", "lib", "libexec", "share"):
        (tree / part).mkdir(parents=True)
    (tree / "bin/python3").write_text(PYTHON.format(status=status))
    (tree / "bin/python3").chmod(0o755)
    (tree / "bin/g1-incident").write_text(version)
    (tree / "lib" / version).write_bytes(os.urandom(20_000))
    with (path := folder / f"{version}.run").open("wb") as file:
        file.write((ONBOARD / "install.in").read_bytes().replace(b"@ARCH@", (arch or platform.machine()).encode()))
        with tarfile.open(fileobj=file, mode="w:gz") as archive:
            archive.add(tree, ".")
    return path


@pytest.fixture
def install(tmp_path):
    """Runs an installer as a user who is not root, whoever runs the tests, so that nothing outside is changed."""
    (tools := tmp_path / "tools").mkdir()
    for name, line in {"id": "echo 1000", "sync": ":"}.items():
        (tools / name).write_text(f"#!/bin/sh\n{line}\n")
        (tools / name).chmod(0o755)
    environment = {"PATH": f"{tools}:{os.defpath}", "HOME": str(tmp_path / "my home")}

    def run(file, *options):
        return subprocess.run(["sh", file, *options], env=environment, capture_output=True, text=True, check=False)

    return run


def installed_version(tmp_path):
    return (tmp_path / "my home/.local/bin/g1-incident").read_text()


def test_an_upgrade_replaces_the_old_files_and_keeps_the_users(install, tmp_path):
    assert install(packed(tmp_path, "old")).returncode == 0
    prefix = tmp_path / "my home/.local/opt/g1-flight-recorder"
    (prefix / "incidents").mkdir()
    assert install(packed(tmp_path, "new")).returncode == 0
    assert installed_version(tmp_path) == "new" and os.listdir(prefix / "lib") == ["new"]
    assert set(os.listdir(prefix)) == {".g1-flight-recorder", "bin", "incidents", "lib", "libexec", "share"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("cut short", "copy it again"),
        ("a changed byte", "copy it again"),
        ("another processor", f"--arch {platform.machine()}"),
        ("does not run", "does not run on this computer"),
        ("--service", "with sudo"),
        ("--profile", "go after --service"),
    ],
)
def test_a_failed_upgrade_says_why_and_leaves_the_old_version(install, tmp_path, fault, said):
    install(packed(tmp_path, "old"))
    new = packed(tmp_path, "new", "mips" if fault == "another processor" else None, int(fault == "does not run"))
    data = new.read_bytes()
    changed = data[:-5000] + bytes([data[-5000] ^ 1]) + data[-4999:]
    new.write_bytes({"cut short": data[:-5000], "a changed byte": changed}.get(fault, data))
    done = install(new, *[fault][: fault.startswith("--")])
    assert done.returncode == 2 and said in done.stderr and installed_version(tmp_path) == "old"


def test_a_folder_that_holds_something_else_is_refused(install, tmp_path):
    (tmp_path / "usr/bin").mkdir(parents=True)
    done = install(packed(tmp_path, "new"), "--prefix", tmp_path / "usr")
    assert done.returncode == 2 and "has other files" in done.stderr and os.listdir(tmp_path / "usr") == ["bin"]


@pytest.mark.parametrize(
    ("options", "said"), [("--arch arm", "aarch64 or x86_64"), ("--extras=onyx", "takes sim, onnx")]
)
def test_packing_refuses_a_wrong_option_before_it_downloads(options, said):
    done = subprocess.run(
        [ROOT / "scripts/pack-onboard", *options.split()], capture_output=True, text=True, check=False
    )
    assert done.returncode == 2 and said in done.stderr


def service_unit(folder, *options):
    command = [sys.executable, ONBOARD / "service_unit.py", "/bin/true", getpass.getuser(), *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_the_unit_has_the_options_with_absolute_paths_and_systemd_takes_it(tmp_path):
    shutil.copy(ROOT / "config/go2.yaml", tmp_path / "my go2.yaml")
    options = ("--profile", "my go2.yaml", "--out", '50% "$falls"', "--all", "--exclude", "/a*", "--exclude", "/b")
    done = service_unit(tmp_path, *options, "--interface", "lo")
    assert done.returncode == 0, done.stderr
    assert f"Environment=ROS_DOMAIN_ID={os.environ['ROS_DOMAIN_ID']}\n" in done.stdout
    assert (
        f'ExecStart="/bin/true" "record" "--profile={tmp_path}/my go2.yaml" "--out={tmp_path}/50%% \\"$$falls\\"" '
        '"--all" "--exclude=/a*" "--exclude=/b" "--interface=lo"\n'
    ) in done.stdout
    if shutil.which("systemd-analyze"):
        (unit := tmp_path / "g1-flight-recorder.service").write_text(done.stdout)
        checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)
        assert checked.returncode == 0 and unit.name not in checked.stderr, checked.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "said"),
    [
        (G1[:2], "needs --interface"),
        ((*G1[:3], "eth99"), "no network interface 'eth99'"),
        ((*G1, "--deploy", "nowhere"), "nowhere"),
    ],
)
def test_options_that_would_stop_the_service_give_no_unit(tmp_path, options, said):
    done = service_unit(tmp_path, *options, "--out", "incidents")
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr and "Traceback" not in done.stderr
