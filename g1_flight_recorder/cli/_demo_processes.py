"""Starts the demo's nodes, follows the simulator's progress, and leaves none of them behind."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from g1_common.errors import G1Error
from g1_flight_recorder.cli._launcher import start_node
from g1_flight_recorder.cli._ros import parameter_args
from g1_flight_recorder.loopback import claim_domain, confine
from g1_flight_recorder.sim.schedule import PATIENCE_S

CHECK_S = 0.25
GRACE_S = {"recorder": 30.0, "authority": 5.0, "controller": 5.0, "simulator": 5.0}
LOG_LINES_SHOWN = 10


class _Child(NamedTuple):
    process: subprocess.Popen[bytes]
    log: IO[bytes]


@contextmanager
def running_demo(fault: str, out: Path, profile: str, deploy: str) -> Iterator[Iterator[dict[str, Any]]]:
    """The simulator's news, while the nodes run in a DDS domain of their own on this machine.

    Args:
        profile: The profile as YAML.
        deploy: The deployment. Empty is the demo's.

    Raises:
        G1Error: A node ended or fell silent. The message has the end of its log.
    """
    parameters: dict[str, dict[str, object]] = {
        "recorder": {"output_dir": str(out), "use_sim_time": True},
        "authority": {"lockstep": True},
        "controller": {"fault": fault, "deploy": deploy},
        "simulator": {"fault": fault, "deploy": deploy, "print_progress": True},
    }
    with ExitStack() as stack:
        # Threads in the maths libraries would only compete with the other nodes.
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "MUJOCO_GL": "disable"}
        confine(environment, stack.enter_context(claim_domain()))
        children: dict[str, _Child] = {}
        logs = {name: stack.enter_context(tempfile.TemporaryFile()) for name in parameters}
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "demo.yaml")
        file.write_text(profile, "utf-8")
        stack.callback(_stop, children)
        for name, values in parameters.items():
            children[name] = _Child(_start(name, values | {"profile": str(file)}, environment, logs[name]), logs[name])
        yield _news(children)


def _start(
    name: str, values: dict[str, object], environment: dict[str, str], log: IO[bytes]
) -> subprocess.Popen[bytes]:
    arguments = parameter_args(**values)
    output = subprocess.PIPE if name == "simulator" else log
    return start_node(
        name, [*arguments, "--disable-external-lib-logs"], env=environment, stdout=output, stderr=log, bufsize=0
    )


def _news(children: dict[str, _Child]) -> Iterator[dict[str, Any]]:
    simulator = children["simulator"]
    lines, silent_s = simulator.process.stdout, 0.0
    while lines:
        for name, child in children.items():
            if child is not simulator and child.process.poll() is not None:
                raise _failure(name, child)
        if not select.select([lines], [], [], CHECK_S)[0]:
            # The simulator watches the others, and says that it is alive while it waits for them.
            if (silent_s := silent_s + CHECK_S) > PATIENCE_S:
                raise G1Error(f"The demo's simulator has been silent for {PATIENCE_S:g} s.")
            continue
        if not (line := lines.readline()):
            break
        silent_s = 0.0
        if line.startswith(b"{"):
            yield json.loads(line)
    if simulator.process.wait():
        raise _failure("simulator", simulator)


def _failure(name: str, child: _Child) -> G1Error:
    child.log.seek(0)
    lines = child.log.read().decode(errors="replace").strip().splitlines()[-LOG_LINES_SHOWN:]
    if lines and lines[-1].startswith("Error: "):
        return G1Error(f"The demo's {name} stopped: {lines[-1].removeprefix('Error: ')}")
    return G1Error("\n".join([f"The demo's {name} ended with status {child.process.returncode}.", *lines]))


def _stop(children: dict[str, _Child]) -> None:
    # A second Ctrl-C must not cut this short.
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    for child in children.values():
        child.process.terminate()
        child.process.send_signal(signal.SIGCONT)
    for name, (process, _) in children.items():
        try:
            process.wait(GRACE_S[name])
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        if process.stdout:
            process.stdout.close()
    for number, handler in handlers.items():
        signal.signal(number, handler)
