"""Follows a page of the docs as its reader would, block by block, in an empty directory.

| Block | What happens |
|---|---|
| `sh`, `bash` | Each line runs. No shell is involved, and a command that isn't known here fails the test. |
| `console` | The same for each `$` line. The output must be the one shown, but for measured numbers and `...`. |
| `python` | It runs, in one namespace for the page. One that begins with `# name.py` is saved under that name. |
| `yaml` | It is loaded as a profile. |
| any other | The page's test has to `take` it and check it. Only a diagram needs nothing. |

ROS from wheels has no `ros2`. So `ros2 run` starts the node's module, `ros2 launch` starts the launch file's nodes in
another way, and `ros2 service call` is made with rclpy. support/not_run.py lists what doesn't run at all.
"""

import doctest
import glob
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path

import yaml
from click.testing import CliRunner

from g1_flight_recorder.bundle import list_bundles
from g1_flight_recorder.cli import main as g1_incident
from g1_flight_recorder.profile import parse_profile
from g1_flight_recorder.safety.guards import build_guards
from g1_state_tools.cli import main as g1_state
from support.demos import demo_run
from support.not_run import checked_instead, launch_arguments
from support.pages import PAGES, ROOT, blocks_of
from support.ros import probe
from support.unitree_types import with_types
from support.waiting import LIMIT_S, wait_until

PROGRAMS = {program.name: program for program in (g1_incident, g1_state)}
ID = r"(?:\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}|\bID\b)"
# What a node's log says once it is at work. The others are waited for by the call to their service that follows.
READY = {"record": "To freeze", "g1_flight_recorder.nodes.shadow": "Shadowing with"}


class Reader(ExitStack):
    """What is still running at the end is stopped with Ctrl-C's effect, and must then exit with 0.

    Attributes:
        names: The Python blocks' namespace. A test puts there what a fragment leaves to its reader.
        statuses: By a command's start, the exit statuses of its calls in order. The default is 0.
        outputs: By command line, its standard output.
        replies: By service, its last reply.
    """

    def __init__(self, page, tmp_path_factory):
        super().__init__()
        self.page, self.unread, self._factory = page, blocks_of(page), tmp_path_factory
        self.names, self.statuses, self.outputs, self.replies = {"__name__": "docs"}, {}, {}, {}
        self.bundle, self._recorders = None, {}

    def read(self, until=None):
        """Run the next blocks, up to the first with this heading or language."""
        while self.unread and until not in self.unread[0][:2]:
            block = self.unread.pop(0)
            if block.language in ("sh", "bash"):
                for line in filter(None, block.text.splitlines()):
                    self.run(line)
            elif block.language == "console":
                self._session(block.text)
            elif block.language == "python":
                self._snippet(block)
            elif block.language == "yaml":
                build_guards(parse_profile(yaml.safe_load(block.text), self.page))
            else:
                assert not block.language and "──" in block.text, f"Nothing runs {self.page}:{block.line}."
        assert self.unread or not until, f"{self.page} has no more blocks of {until}."

    def take(self, language):
        """Read up to the next block of this language, and give its text to the test to check."""
        self.read(until=language)
        return self.unread.pop(0).text

    def run(self, line):
        """One command line. It gives the standard output."""
        if checked_instead(line):
            return ""
        words = self._words(line)
        match words:
            case ["make", target, *settings]:
                # `make test ARGS=...` would hand its own ARGS down.
                plan = subprocess.check_output(["make", "-sn", target, "ARGS=", *settings], cwd=ROOT, text=True)
                output = self.run(plan.strip())
            case ["scripts/in-env", *command]:  # The tests run in that environment.
                output = self.run(shlex.join(command))
            case ["g1-incident", "demo", *arguments]:
                output = self._demo(arguments)
            case ["g1-incident", "record", *arguments]:
                output = self._record(arguments)
            case ["g1-incident", "doctor", *_]:
                output = self._output(line, _doctor(*words[2:]))
            case ["g1-incident", "freeze", *_]:
                output = self._output(line, _python("-m", "g1_flight_recorder.cli", *words[1:]))
            case [program, *arguments] if program in PROGRAMS:
                result = CliRunner().invoke(PROGRAMS[program], arguments, catch_exceptions=False)
                assert result.exit_code == self._status(line), f"{line}\n{result.output}"
                output = result.stdout
            case ["python", "-m", module, *arguments] if module.startswith("g1_"):
                ends = ".nodes." not in module or any(word.startswith("bundle:=") for word in arguments)
                output = self._output(line, _python(*words[1:])) if ends else self._start(words[1:])
            case ["python", script]:
                runpy.run_path(script, run_name="__main__")
                output = ""
            case ["ros2", "run", "g1_flight_recorder", node, *arguments]:
                assert re.search(rf"foreach\(node .*\b{node}\b", (ROOT / "CMakeLists.txt").read_text())
                (source,) = ROOT.glob(f"g1_*/nodes/{node}.py")
                output = self._start(["-m", f"{source.parts[-3]}.nodes.{node}", *arguments])
            case ["ros2", "launch", _, "recorder.launch.py", *_]:
                given = {"output_dir": "incidents"} | launch_arguments(line)
                output = self.run("g1-incident record --profile {profile} --out {output_dir}".format(**given))
            case ["ros2", "launch", _, "lanes.launch.py", *_]:
                launch_arguments(line)
                lane = ["-r", "__ns:=/lane_0", "-p", "scene:=g1_flight_recorder.replay.lane:g1"]
                output = self._start(["-m", "g1_state_tools.nodes.lane", "--ros-args", *lane])
            case ["ros2", "service", "call", service, kind, *request]:
                output = self._call(service, kind, yaml.safe_load("".join(request)) or {})
            case ["cp" | "sed", *_]:
                output = subprocess.check_output(words, text=True)
            case _:
                raise AssertionError(f"Nothing runs `{line}` in {self.page}. See support/reader.py.")
        self.outputs[line.partition("#")[0].strip()] = output
        return output

    def _words(self, line):
        """What a shell would make of it, with the scratch directory as home, and a real bundle for the page's."""
        words = []
        for typed in shlex.split(self._with_bundle(line), comments=True):
            word = re.sub(r"\$PWD|\$HOME|^~", lambda _: str(Path.cwd()), typed)
            words += sorted(glob.glob(word)) if "*" in word else [word]
        return words

    def _with_bundle(self, text):
        return re.sub(rf"\bBUNDLE\b|incidents/{ID}", lambda _: str(self.bundle), text)

    def _status(self, line):
        statuses = next((left for start, left in self.statuses.items() if line.startswith(start)), None)
        return statuses.pop(0) if statuses else 0

    def _session(self, text):
        for line, shown in re.findall(r"^\$ (.*)\n((?:[^$\n].*\n|\n)*)", text, re.MULTILINE):
            output = self.run(line)
            same = doctest.OutputChecker().check_output(_stable(shown), _stable(output), doctest.ELLIPSIS)
            assert same, f"$ {line}\n{output}"

    def _snippet(self, block):
        if named := re.match(r"# (\w+\.py)\n", block.text):
            Path(named[1]).write_text(block.text)
        else:
            exec(compile("\n" * block.line + self._with_bundle(block.text), PAGES[self.page], "exec"), self.names)

    def _demo(self, arguments):
        """Each fault runs once for all tests."""
        options = g1_incident.get_command(None, "demo").make_context("demo", arguments).params
        run = demo_run(self._factory, options["fault"])
        shutil.copytree(run.out, options["out"], dirs_exist_ok=True)
        self.bundle = options["out"] / run.bundles[0].name
        return run.stdout

    def _record(self, arguments):
        """A page gives several ways to start one recorder, and a second on its directory would be refused."""
        if (key := tuple(arguments)) not in self._recorders:
            command = ["-m", "g1_flight_recorder.cli", "record", *arguments]
            self._recorders[key] = self._start(command, with_types(os.environ))
        return self._recorders[key]

    def _output(self, line, done):
        assert done.returncode == self._status(line), f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _start(self, arguments, env=None):
        ready = next((READY[word] for word in arguments if word in READY), "")
        log = self._factory.mktemp("node") / "log"
        with log.open("w") as file:
            process = subprocess.Popen([sys.executable, *arguments], env=env, stdout=file, stderr=file)

        @self.callback
        def stop():
            process.terminate()
            assert process.wait(LIMIT_S) == 0, log.read_text()

        wait_until(lambda: re.search(ready, log.read_text()) or process.poll() is not None, shlex.join(arguments))
        assert process.poll() is None, log.read_text()
        return log.read_text()

    def _call(self, service, kind, fields):
        package, _, name = kind.split("/")
        kind = getattr(import_module(f"{package}.srv"), name)
        with probe() as caller:
            self.replies[service] = caller.call(caller.node.create_client(kind, service), kind.Request(**fields))
        return str(self.replies[service])


def _python(*arguments, env=None):
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, check=False)


@cache
def _doctor(*arguments):
    """It waits some seconds for a robot, and two pages have the same call."""
    return _python("-m", "g1_flight_recorder.cli", "doctor", *arguments, env=with_types(os.environ))


def _stable(output):
    """Without ids, spacing and numbers, which can differ with the CPU. A count such as `5 of 5` stays."""
    counts_or_numbers = r"(\d+ of \d\b)|(?<![\w\[.])[-+]?\d[\d.,e+-]*"
    return " ".join(re.sub(counts_or_numbers, r"\1", re.sub(ID, "ID", output)).split())


def notes():
    """The notes of the incidents that a page has made."""
    return [reason.note for bundle in list_bundles("incidents")[0] for reason in bundle.manifest.trigger.reasons]
