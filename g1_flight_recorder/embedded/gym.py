"""The recorder as a wrapper for the environments of Gymnasium, Isaac Lab and mjlab."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from g1_flight_recorder.embedded.managers.articulations import find_articulation
from g1_flight_recorder.embedded.managers.rsl_rl import Actor, is_runner, is_trainer_wrapper
from g1_flight_recorder.embedded.names import RecorderError
from g1_flight_recorder.embedded.reader import EnvReader
from g1_flight_recorder.embedded.recorder import Named, Recorder
from g1_flight_recorder.embedded.windows import policy_group
from g1_flight_recorder.embedded.wrapper import PlainRecording, RecordingMixin, layers

__all__ = ["record_incidents"]

# What Gymnasium's MuJoCo robots, Isaac Lab and ManiSkill call the time of one step.
_PERIOD_NAMES = ("dt", "step_dt", "control_timestep")
# From this version on, a vector environment says when it resets.
_LEAST_GYMNASIUM = (1, 1)


def record_incidents(
    env: Any,
    directory: str | os.PathLike[str],
    *,
    signals: Callable[[Any], Named] | None = None,
    terminal: Callable[[Any], Named | None] | None = None,
    observation: Callable[[Any], Any] = policy_group,
    **options: Any,
) -> Any:
    """Wrap an environment, single or vector, so that it records its observations, actions and rewards.

    In a manager-based environment of mjlab or Isaac Lab, and in a Gymnasium MuJoCo environment, it also finds the
    robot's joints and base. The wrapper's `recorder` is its Recorder. A step that completes a bundle has
    `incident_id` and `incident_path` in its `info`. The observation after a bundle's last step is `final_observation`.

    Args:
        env: An environment, an `RslRlVecEnvWrapper`, or an rsl_rl runner. For the last two, the wrapper goes inside
            that `RslRlVecEnvWrapper`, which is returned. With a runner, a bundle also keeps the actor that fell.
        signals: Called with the environment after each step. It gives any other signals, as `Recorder.step` takes them,
            which replace those of the same name that the wrapper finds. For `SyncVectorEnv` and `AsyncVectorEnv`,
            write a method on the environment and pass `lambda env: env.call("signals")`.
        terminal: Called in the same way if environments reset inside `step`. It gives the same signals as they were
            before the reset, or None. The default calls `signals` just before Isaac Lab or mjlab resets, and
            elsewhere looks for their names in Gymnasium's `info["final_info"]`.
        observation: Picks what the policy sees from an observation. If it gives None, none is recorded. The
            parts of a dict or tuple are joined in the order that the first observation has.
        options: Those of Recorder. `num_envs`, `autoreset` and `period_s` are read from `env` where it has them.

    Raises:
        G1Error: One of those three is needed and `env` doesn't tell, or an option is wrong.
    """
    for name, function in (("signals", signals), ("terminal", terminal), ("observation", observation)):
        if not callable(function) and (function is not None or name == "observation"):
            raise RecorderError(f"{name} is a {type(function).__name__}. Expected a function with one argument.")
    actor = None
    if is_runner(env):
        if options.get("policy"):
            raise RecorderError("A runner's own actor is the policy. Leave out policy, or wrap runner.env instead.")
        actor, env = Actor(env), env.env
        observation = actor.observed if observation is policy_group else observation
    trainer, env = (env, env.env) if is_trainer_wrapper(env) else (None, env)
    if any(isinstance(layer, RecordingMixin) and not layer.recorder._closed for layer in layers(env)):
        raise RecorderError("This environment is recorded already. Call record_incidents once, on the outermost part.")
    wrapper = _wrapper_class(env)(env)
    options.setdefault("num_envs", getattr(env if _is_a(env, "VectorEnv") else env.unwrapped, "num_envs", None))
    options["autoreset"] = _mode_name(options.get("autoreset") or _autoreset_of(env, options["num_envs"]))
    if "period_s" not in options:
        options["period_s"] = _period_s(env)
    if terminal and options["autoreset"] in ("next_step", "disabled"):
        terminal = None  # The state after the step is the terminal one already.
    reader = _reader_for(env.unwrapped, actor)
    complete = reader.options(options)
    recorder = Recorder(directory, **complete)
    if reader.joint_names and options.get("robot") and not len(options.get("robot_joints", ())):
        recorder._feed.conventions.robot_name = options["robot"]  # The user's own signals may be in the SDK's order.
    wrapper.start(recorder, complete, reader, signals, terminal, observation)
    if not trainer:
        return wrapper
    wrapper.go_inside(trainer)
    return trainer


def _reader_for(env: Any, actor: Actor | None) -> EnvReader:
    if articulation := find_articulation(env):
        from g1_flight_recorder.embedded.managers.reader import ManagerReader

        return ManagerReader(env, articulation, actor)
    if actor:
        raise RecorderError("A runner is recorded only with a manager-based environment. Wrap runner.env instead.")
    if "mujoco" in sys.modules or hasattr(env, "processes"):
        from g1_flight_recorder.embedded.mujoco_envs import mujoco_reader

        return mujoco_reader(env) or EnvReader()
    return EnvReader()


def _is_a(env: Any, kind: str) -> bool:
    """Whether it is of one of Gymnasium's classes. mjlab's users need not have Gymnasium."""
    return any(each.__name__ == kind and each.__module__.startswith("gymnasium.") for each in type(env).__mro__)


def _wrapper_class(env: Any) -> Any:
    if _is_a(env, "VectorEnv") or _is_a(env, "Env"):
        gymnasium = sys.modules["gymnasium"]
        if tuple(map(int, re.findall(r"\d+", gymnasium.__version__)[:2])) < _LEAST_GYMNASIUM:
            raise RecorderError(
                f"Gymnasium {gymnasium.__version__} is too old for the wrapper. Run: pip install 'gymnasium>=1.1'"
            )
        return _recording(gymnasium.vector.VectorWrapper if _is_a(env, "VectorEnv") else gymnasium.Wrapper)
    if getattr(env, "is_vector_env", False) and hasattr(env, "unwrapped"):
        return PlainRecording
    raise RecorderError(
        f"A {type(env).__name__} is not a Gymnasium, mjlab or rsl_rl environment. If it is another trainer's "
        "wrapper, call record_incidents on the environment inside it. For any other loop, use Recorder."
    )


@cache
def _recording(wrapper: type) -> type:
    return type("RecordIncidents", (RecordingMixin, wrapper), {})


def _mode_name(mode: Any) -> Any:
    """`AutoresetMode.NEXT_STEP` and its value `NextStep` as `next_step`."""
    text = getattr(mode, "value", mode)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower() if isinstance(text, str) else mode


def _autoreset_of(env: Any, num_envs: int | None) -> Any:
    if any(_is_a(layer, "Autoreset") for layer in layers(env)):
        return "next_step"
    if not num_envs:
        return "disabled"
    # The attribute comes first: `metadata` can be one dict that several vector environments have written to.
    if mode := getattr(env.unwrapped, "autoreset_mode", None) or getattr(env, "metadata", {}).get("autoreset_mode"):
        return mode
    if not getattr(env.unwrapped, "is_vector_env", False):
        return None
    return "same_step" if getattr(getattr(env.unwrapped, "cfg", None), "auto_reset", True) else "disabled"


def _period_s(env: Any) -> Any:
    inner = getattr(env.unwrapped, "envs", [env])[0].unwrapped
    for name in _PERIOD_NAMES:
        if (period_s := getattr(inner, name, None)) is not None:
            return period_s
        if _is_a(inner, "AsyncVectorEnv") and all(inner.call("has_wrapper_attr", name)):
            return inner.get_attr(name)[0]
    raise RecorderError("The environment doesn't tell how long a step is. Give period_s, such as period_s=0.02.")
