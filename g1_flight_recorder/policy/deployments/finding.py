"""Finds the policy and the description that a path stands for, and picks the reader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from g1_common.errors import G1Error, name_some
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.policy.base import PolicyError
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.deployments import metadata, shipped, unitree
from g1_flight_recorder.policy.deployments.description import deployment_from, resting_inputs
from g1_flight_recorder.policy.deployments.documents import read_yaml
from g1_flight_recorder.policy.loading import is_archive
from g1_flight_recorder.policy.observation import ObservationBuilder
from g1_flight_recorder.policy.onnx_graph import inputs_and_metadata
from g1_flight_recorder.policy.terms.registry import load_term_files
from g1_flight_recorder.robots import Robot

YAML_SUFFIXES = (".yaml", ".yml")
MAX_EXTENDS = 8
_SUBFOLDERS = ("exported", "params", "param")


def load_deployment(
    path: str | Path,
    robot: Robot | None = None,
    *,
    policy: str | Path | None = None,
    terms: Iterable[str | Path] = (),
    runnable: bool = True,
) -> Deployment:
    """The deployment in a folder, a description or an ONNX file, or the shipped description of that name.

    Args:
        robot: The robot that it drives. The default is the one that it names, or that has its joints.
        policy: A policy file that replaces its own.
        terms: Python files with further observation terms. They are run, so give only your own.
        runnable: False accepts a description without its policy or its motion, which is enough to compare it.

    Raises:
        G1Error: It can't be read, has an unknown term, or has sizes that don't add up. The message names which.
    """
    term_files = tuple(Path(file).expanduser().resolve() for file in terms)
    load_term_files(term_files)
    try:
        document = _read(str(path), Path(), Path(policy).expanduser().absolute() if policy else None, MAX_EXTENDS)
        deployment = replace(deployment_from(document, robot), term_files=term_files)
        if runnable:
            _check_runnable(deployment)
    except KeyError as error:
        raise PolicyError(f"{path}: the description has no {error.args[0]}.") from None
    except (G1Error, ValueError) as error:
        raise PolicyError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None
    except (TypeError, AttributeError, IndexError, OverflowError) as error:
        raise PolicyError(f"{path}: a value in the description has the wrong form ({error}).") from None
    return deployment


def _read(typed: str, beside: Path, policy: Path | None, depth: int) -> dict[str, Any]:
    path = (beside / Path(typed).expanduser()).absolute()
    if not path.exists():
        if typed not in (known := shipped.shipped_descriptions()):
            raise PolicyError(f"there is no such folder or file, and the shipped descriptions are {', '.join(known)}")
        document = {"name": typed, "policy": policy} | read_yaml(known[typed])
        return document | (shipped.holosoma_gains(_model(policy)[1]) if typed == "holosoma_g1" else {})
    if path.is_dir():
        folder = _policy_folder(path.resolve())
        name, description = folder.name, _description_in(folder)
    else:
        folder, name = _policy_folder(path.parent.resolve()), path.stem
        description = path if path.suffix.lower() in YAML_SUFFIXES else None
        if not description:
            policy = policy or path
            description = None if metadata.has_description(_model(policy)[1]) else _description_in(folder)
            # Where the folder holds several checkpoints, only their own names tell them apart.
            if description and (name == "policy" or len(_files(folder, (path.suffix.lower(),))) == 1):
                name = folder.name
    document = read_yaml(description) if description else {}
    if description and _is_ours(document):
        return {"name": name} | _own(document, description, policy, depth)
    policy = policy or _policy_in(folder)
    return {"name": name, "policy": policy} | _foreign(document, description, policy)


def _own(document: dict[str, Any], path: Path, policy: Path | None, depth: int) -> dict[str, Any]:
    """A description in our format, with its files' names made absolute, on top of the one that it extends."""
    for holder, key in ((document, "policy"), (document, "normalizer"), (document.get("motion") or {}, "file")):
        if holder.get(key):
            holder[key] = path.parent / Path(holder[key]).expanduser()
    policy = policy or document.get("policy")
    extended, changes = document.pop("extends", None), document
    if extended is None or str(extended) in shipped.shipped_descriptions():
        policy = policy or _policy_in(_policy_folder(path.parent))
    if extended is not None:
        if not depth or (path.parent / str(extended)).resolve() == path.parent.resolve():
            raise ValueError("extends leads back to this description. Name the other description's file")
        base = _read(str(extended), path.parent, policy, depth - 1)
        del base["name"]
        if "motion" in changes:
            changes["motion"] = base.get("motion", {}) | changes["motion"]
        document = base | {"notes": []} | changes
    return document | ({"policy": policy} if policy else {})


def _foreign(document: Mapping[str, Any], path: Path | None, policy: Path | None) -> dict[str, Any]:
    if path and unitree.is_deploy_yaml(document):
        return unitree.read_deploy_yaml(document, path, _model(policy)[0])
    if shipped.is_gym_config(document):
        return shipped.read_gym_config(document)
    if shipped.is_asap_config(document):
        return shipped.read_asap_config(document)
    if path:
        raise PolicyError(
            "this is not a description of a deployment. Expected Unitree's deploy.yaml (with joint_ids_map and "
            "observations), a config of unitree_rl_gym or ASAP, or our own YAML (with terms or extends)"
        )
    if not policy:
        raise PolicyError("it holds no policy (.onnx or .pt) and no description (such as deploy.yaml)")
    stored = _model(policy)[1]
    if metadata.has_description(stored):
        return metadata.read_metadata(stored, policy)
    if known := shipped.known_policy(checkpoint_sha256(policy), stored):
        return known
    raise PolicyError(
        f"nothing says how {policy.name} is run. Put its deploy.yaml beside it, or write a description as "
        "docs/deployments.md shows"
    )


def _model(policy: Path | None) -> tuple[list[str], Mapping[str, str]]:
    return inputs_and_metadata(policy) if policy and policy.is_file() and not is_archive(policy) else ([], {})


def _is_ours(document: Mapping[str, Any]) -> bool:
    return "terms" in document or "extends" in document


def _policy_folder(folder: Path) -> Path:
    """The folder that holds `exported/` and `params/`. Given a folder of versions, Unitree's stacks take the last."""
    if folder.name in _SUBFOLDERS:
        return folder.parent
    if _files(folder, (".onnx", ".pt", *YAML_SUFFIXES)):
        return folder
    return max((each.parent for each in folder.glob("*/exported")), default=folder)


def _files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    places = [place for place in (folder, *(folder / name for name in _SUBFOLDERS)) if place.is_dir()]
    found = (file for place in places for file in sorted(place.iterdir()))
    return [file for file in found if file.suffix.lower() in suffixes and not file.name.startswith(".")]


def _description_in(folder: Path) -> Path | None:
    """One in our format comes first, since it may extend the stack's own."""
    documents, unreadable = {}, []
    for file in _files(folder, YAML_SUFFIXES):
        try:
            documents[file] = read_yaml(file)
        except PolicyError as error:  # A training run's folder holds other YAML too.
            if file.stem in ("deploy", "deployment"):
                raise
            unreadable.append(error)
    for is_kind in (_is_ours, unitree.is_deploy_yaml, shipped.is_gym_config, shipped.is_asap_config):
        if found := [file for file, document in documents.items() if is_kind(document)]:
            return _only(found, "deploy", "descriptions", "Give the one that you mean")
    if unreadable:
        raise unreadable[0]
    return next((file for file in documents if file.stem in ("deploy", "deployment")), None)


def _policy_in(folder: Path) -> Path | None:
    """ONNX comes first: it needs no PyTorch, and can't run code."""
    for suffixes in ((".onnx",), (".pt", ".jit")):
        if found := _files(folder, suffixes):
            exported = [file for file in found if file.parent.name == "exported"]
            return _only(exported or found, "policy", "policies", "Give the policy's file in place of the folder")
    return None


def _only(files: list[Path], usual_stem: str, what: str, advice: str) -> Path:
    usual = [file for file in files if file.stem == usual_stem]
    if len(usual or files) > 1:
        raise PolicyError(f"there are several {what}: {name_some([file.name for file in files])}. {advice}")
    return (usual or files)[0]


def _check_runnable(deployment: Deployment) -> None:
    if deployment.policy_path is None:
        raise PolicyError("no policy (.onnx or .pt) lies beside the description or in exported/")
    ObservationBuilder(deployment).frames(resting_inputs(deployment))
    if is_archive(deployment.policy_path):  # TorchScript stores no sizes, and is loaded only to be run.
        return
    policy = deployment.load_policy()
    if policy.observation_size not in (None, deployment.observation_size):
        sizes = (f"{term.name} {len(term.scale)} x {len(term.lags)}" for term in deployment.terms)
        raise PolicyError(
            f"{policy.path.name} takes {policy.observation_size} values, and the terms add up to "
            f"{deployment.observation_size}: {', '.join(sizes)}"
        )
    if policy.action_size not in (None, deployment.action_size):
        raise PolicyError(f"{policy.path.name} gives {policy.action_size} values, for {deployment.action_size} joints")
