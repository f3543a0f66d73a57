"""The lane node: one simulator behind services."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from std_srvs.srv import Trigger

from g1_common.node import parameter
from g1_flight_recorder.srv import LaneCheckpoint, LoadStartState, SaveTrajectory, StepLane
from g1_state_tools.lanes import Lane, LaneError, open_backend
from g1_state_tools.lanes.lane import parse_grasps
from g1_state_tools.lanes.scenes import FORMS
from g1_state_tools.nodes._serve import answering, request_path, serve

# Services are answered one at a time, so a call must end before the lane can be reset.
MAX_STEPS_PER_CALL = 10_000


class LaneNode:
    """Serves a lane. Each reply has `success` and `message`, and a refused call changes nothing."""

    def __init__(self, node: Node) -> None:
        scene = parameter(node, "scene", "", f"The simulator to run: {FORMS}.")
        controller = parameter(node, "controller", "", "MODULE:FUNCTION that makes a MuJoCo model's controller.")
        deploy = parameter(node, "deploy", "", "The deployment that the scene's robot runs, if it takes one.")
        start_state = parameter(node, "start_state", "", "A start-state file to load at once.")
        start_index = parameter(node, "start_index", 0, "Which state of that file.")
        if not scene:
            raise LaneError(f"Set the parameter scene to {FORMS}.")
        self._lane = Lane(open_backend(os.path.expanduser(scene), controller, deploy))
        if start_state:
            node.get_logger().info(str(self._lane.load(request_path(start_state), start_index)))
        services: dict[str, tuple[Any, Callable[[Any, Any], str]]] = {
            "load_start_state": (LoadStartState, self._load),
            "reset": (Trigger, self._reset),
            "step": (StepLane, self._step),
            "checkpoint": (LaneCheckpoint, self._checkpoint),
            "rewind": (LaneCheckpoint, self._rewind),
            "drop_checkpoint": (LaneCheckpoint, self._drop),
            "save_trajectory": (SaveTrajectory, self._save),
        }
        for name, (kind, handler) in services.items():
            node.create_service(kind, name, self._with_step(answering(node, handler)))
        loaded = self._lane.backend.scene
        node.get_logger().info(
            f"Running {loaded.name} in {loaded.simulator}. Services in {node.get_namespace()}: {', '.join(services)}"
        )

    def _with_step(self, answer: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """A reply that has a field for the lane's step gets it, after a refusal too."""

        def with_step(request: Any, response: Any) -> Any:
            if hasattr(answer(request, response), "step"):
                response.step = self._lane.steps
            return response

        return with_step

    def _load(self, request: Any, response: Any) -> str:
        report = self._lane.load(request_path(request.path), request.index, grasps=parse_grasps(request.grasps))
        response.max_abs_error = report.max_abs_error
        return str(report)

    def _reset(self, request: Any, response: Any) -> str:
        self._lane.reset()
        return "The lane is at its start."

    def _step(self, request: Any, response: Any) -> str:
        if request.steps > MAX_STEPS_PER_CALL:
            raise LaneError(f"{request.steps} steps were asked for. One call takes at most {MAX_STEPS_PER_CALL}.")
        for _ in range(request.steps):
            self._lane.step(request.action if len(request.action) else None)
        return f"The lane is at step {self._lane.steps}."

    def _checkpoint(self, request: Any, response: Any) -> str:
        response.name = self._lane.checkpoint(request.name)
        return f"Made the checkpoint {response.name}."

    def _rewind(self, request: Any, response: Any) -> str:
        response.name = self._lane.rewind(request.name)
        return f"Rewound to {response.name}, at step {self._lane.steps}."

    def _drop(self, request: Any, response: Any) -> str:
        response.name = self._lane.drop(request.name)
        return f"Dropped the checkpoint {response.name}."

    def _save(self, request: Any, response: Any) -> str:
        path = request_path(request.path)
        self._lane.save_trajectory(path, overwrite=request.overwrite)
        response.steps = self._lane.steps
        return f"Wrote {response.steps} steps to {path}."


def main() -> None:
    """Run the lane node."""
    serve("lane", LaneNode)


if __name__ == "__main__":
    main()
