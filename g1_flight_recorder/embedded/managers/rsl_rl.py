"""rsl_rl's wrapper of an environment, and the actor that a runner trains."""

from __future__ import annotations

import inspect
import sys
import warnings
from pathlib import Path
from typing import Any

from g1_flight_recorder.embedded.names import RecorderError
from g1_flight_recorder.safety.tap.identity import Policy

ONNX_OPSET = 18


def is_runner(value: Any) -> bool:
    """Whether this is one of rsl_rl's runners."""
    return hasattr(type(value), "learn") and hasattr(value, "alg")


def is_trainer_wrapper(value: Any) -> bool:
    """Whether this is the RslRlVecEnvWrapper of mjlab or of Isaac Lab."""
    return hasattr(type(value), "get_observations") and {"env", "num_actions"} <= vars(value).keys()


def trainer_wrapper_being_made(env: Any) -> Any:
    """The RslRlVecEnvWrapper whose constructor is resetting this environment, or None.

    It clips each action before it passes that on, and this call is all that shows it to what is inside.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        owner = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
        if is_trainer_wrapper(owner) and owner.env.unwrapped is env.unwrapped:  # type: ignore[union-attr]
            return owner
    return None


class Actor:
    """The network that a runner trains.

    Raises:
        RecorderError: This rsl_rl can't export it, or it takes more than one vector.
    """

    def __init__(self, runner: Any) -> None:
        self._runner, self._torch = runner, sys.modules["torch"]
        if not (hasattr(runner.alg, "get_policy") and hasattr(runner.alg.get_policy(), "as_onnx")):
            raise RecorderError("Recording a runner needs rsl_rl 5. Wrap runner.env instead.")
        self._model = runner.alg.get_policy()
        exported = self._model.as_onnx(verbose=False)
        self._state_names = exported.input_names[1:]
        if self._state_names and not self._model.is_recurrent:
            raise RecorderError("This actor takes images, which a bundle doesn't hold. Wrap runner.env instead.")
        # PyTorch counts the changes of each tensor, but not of those that were made in inference mode.
        self._tensors = [each for each in self._model.state_dict(keep_vars=True).values() if not each.is_inference()]
        self._first_state = self._state = tuple(
            each.to(runner.device).expand(-1, runner.env.num_envs, -1) for each in exported.get_dummy_inputs()[1:]
        )
        if self._state_names:
            self._model.register_forward_pre_hook(self._note_state)

    def observed(self, groups: Any) -> tuple[Any, ...]:
        """The groups of an observation that it sees."""
        return tuple(groups[name] for name in self._model.obs_groups)

    def memory(self) -> dict[str, Any]:
        """Its recurrent state before it last ran, if it has one."""
        return {"recurrent_state": self._state} if self._state_names else {}

    def mean(self) -> Any:
        """Its output without exploration noise while the runner collects a step, and None at any other time."""
        collecting = self._runner.alg.transition.actions is not None and self._model.distribution is not None
        return self._model.output_mean if collecting else None

    def version(self) -> tuple[int, int]:
        """It changes with the weights and with the normaliser's statistics, and takes no copy from the device."""
        return self._runner.current_learning_iteration, sum(each._version for each in self._tensors)

    def export(self, folder: Path) -> Policy:
        """Write it as it is now, with its normaliser."""
        path, torch = folder / "actor.onnx", self._torch
        with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = self._model.as_onnx(verbose=False).to("cpu").eval()
            names = {"input_names": model.input_names, "output_names": model.output_names}
            # The runner's own export takes seconds, with PyTorch's newer exporter.
            torch.onnx.export(model, model.get_dummy_inputs(), path, opset_version=ONNX_OPSET, dynamo=False, **names)
        return Policy(path, recurrent_names=self._state_names, device=str(self._runner.device))

    def _note_state(self, model: Any, _: Any) -> None:
        state = model.get_hidden_state()
        self._state = self._first_state if state is None else state
