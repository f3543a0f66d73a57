"""The fold node: `g1-state fold` as a service."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rclpy.node import Node

from g1_common.errors import G1Error
from g1_common.node import parameter
from g1_flight_recorder.srv import FoldDemo
from g1_state_tools.nodes._serve import answering, request_path, serve
from g1_state_tools.omnigibson import FoldRequest, FoldResult, Rules, read_rules
from g1_state_tools.recordings import fold_file


class FoldNode:
    """Serves `fold_demo`, one request at a time. Paths are on the node's machine."""

    def __init__(self, node: Node) -> None:
        rules = parameter(node, "rules", "", "A rules file, as for `g1-state fold --rules`.")
        self._rules = read_rules(request_path(rules)) if rules else Rules()
        self._log = node.get_logger()
        node.create_service(FoldDemo, "fold_demo", answering(node, self._answer))
        self._log.info(f"Serving {node.resolve_service_name('fold_demo')}. Relative paths start at {Path.cwd()}.")

    def _answer(self, request: Any, response: Any) -> str:
        result = self._fold(request)
        response.output_path, response.frames, response.skipped = str(result.path), result.frames, result.skipped
        counts = f"Start states written: {len(result.frames)}. Skills skipped: {len(result.skipped)}."
        message = " ".join([counts, *result.notes])
        self._log.info(f"{result.path}: {message}")
        return message

    def _fold(self, request: Any) -> FoldResult:
        if not request.raw_path or not request.output_path:
            raise G1Error("Give raw_path and output_path.")
        if request.demo < -1:
            raise G1Error(f"demo is {request.demo}. Give a demo's number, or -1 for the default.")
        wanted = FoldRequest(
            list(request.frames),
            list(request.seconds),
            request_path(request.annotation_path) if request.annotation_path else None,
            None if request.demo == -1 else request.demo,
            request.layout or None,
            self._rules,
        )
        return fold_file(
            request_path(request.raw_path), request_path(request.output_path), wanted, overwrite=request.overwrite
        )


def main() -> None:
    """Run the fold node."""
    serve("fold", FoldNode)


if __name__ == "__main__":
    main()
