"""Times what the wrapper adds to a step of mjlab's flat G1 task, under rsl_rl's actor and wrapper.

Run it in the environment that .ci/mjlab.sh makes: PYTHONPATH=. .venv-mjlab/bin/python benchmarks/mjlab_step.py

The wrapper's own time is taken directly: that of a whole step, less that of mjlab's step inside it, plus the reading
that the wrapper does from within mjlab's step. Steps with and without the wrapper also take turns, as a check that is
much noisier. The count of PyTorch operations stands in for a GPU, where launching them is most of the cost.
Writing bundles is timed apart, and charged at the rate that the default sampling allows.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from g1_flight_recorder.embedded import Sampling
from g1_flight_recorder.embedded.gym import record_incidents

TASK, TARGET_SHARE, BUNDLES, WINDOW_STEPS = "Mjlab-Velocity-Flat-Unitree-G1", 0.03, 3, 150


class Meter:
    """Adds up how far a counter advances inside the functions that it wraps."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.now, self.ours = now, 0.0

    def around(self, function: Callable[..., Any], sign: int) -> Callable[..., Any]:
        def metered(*args: Any) -> Any:
            started = self.now()
            result = function(*args)
            self.ours += sign * (self.now() - started)
            return result

        return metered

    def of(self, step: Callable[[Any], Any], action: Any) -> tuple[float, float]:
        """The wrapper's part of one step, and the rest."""
        self.ours, started = 0.0, self.now()
        self.around(step, 1)(action)
        return self.ours, self.now() - started - self.ours


def measure(envs: int, steps: int, device: str, directory: str) -> None:
    import torch
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
    from mjlab.tasks.registry import load_env_cfg, load_rl_cfg
    from torch.utils._python_dispatch import TorchDispatchMode

    class Operations(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            self.count += not function.is_view
            return function(*args, **(kwargs or {}))

    def waited_s() -> float:
        torch.cuda.synchronize()
        return time.perf_counter()

    clock = time.process_time if device == "cpu" else waited_s
    cfg, meter = load_env_cfg(TASK), Meter(clock)
    cfg.seed, cfg.scene.num_envs = 0, envs
    with contextlib.redirect_stdout(io.StringIO()):
        env = ManagerBasedRlEnv(cfg, device=device)
        bare = RslRlVecEnvWrapper(env)
        runner = MjlabOnPolicyRunner(RslRlVecEnvWrapper(env), asdict(load_rl_cfg(TASK)), None, device)
    terminations = env.termination_manager
    env.step, terminations.compute = meter.around(env.step, -1), meter.around(terminations.compute, -1)
    trainer = record_incidents(runner, directory, sampling=Sampling(max_incidents=0))
    terminations.compute = meter.around(terminations.compute, 1)

    def action() -> Any:
        return runner.alg.act(trainer.get_observations())

    with torch.inference_mode():
        turns = [[meter.of(each.step, action()) for each in (trainer, bare)] for _ in range(steps + 3)][3:]
        given, operations = action(), Operations()
        meter.now = lambda: operations.count
        with operations:
            counts = meter.of(trainer.step, given)
    ours_s, theirs_s = (statistics.mean(wrapped[part] for wrapped, _ in turns) for part in (0, 1))
    in_turns = statistics.median(sum(wrapped) / sum(plain) for wrapped, plain in turns) - 1

    # A whole window of one pose is enough to time a bundle, and takes no physics.
    recorder, costs_s = trainer.recorder, []
    held = {name: ring[0].clone() for name, ring in recorder._feed.windows.rings.items()}
    for _ in range(BUNDLES):
        for _ in range(WINDOW_STEPS):
            recorder.step(held)
        runner.current_learning_iteration += 1  # So that the actor is exported again.
        recorder.add({"observation": held["observation"]})
        with torch.inference_mode():
            trainer.step(given)
        started_s = clock()
        recorder.freeze()
        recorder.reset([0])
        costs_s.append(clock() - started_s)
    bundle_s = statistics.median(costs_s)
    writing = bundle_s * Sampling().per_minute / 60
    share = ours_s / theirs_s
    print(f"{envs} environments on {device}: mjlab's step takes {theirs_s * 1e3:.1f} ms")
    print(f"  the wrapper adds {ours_s * 1e3:.2f} ms, or {share:.2%}; by taking turns, {in_turns:+.1%}")
    print(f"  {'met' if share <= TARGET_SHARE else 'MISSED'}: the target is {TARGET_SHARE:.0%}")
    print(f"  PyTorch operations in a step: {counts[0]:.0f} of the wrapper, beside {counts[1]:.0f} of mjlab")
    print(f"  a bundle with its actor takes {bundle_s:.2f} s, or {writing:.1%} of the time at the default sampling")
    trainer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=int, nargs="+", default=[4, 64])
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if not importlib.util.find_spec("mjlab"):
        print("Not measured: mjlab is not installed here. The top of this file says how to run it.")
        return
    for envs in options.envs:
        with tempfile.TemporaryDirectory() as directory:
            measure(envs, options.steps, options.device, directory)


if __name__ == "__main__":
    main()
