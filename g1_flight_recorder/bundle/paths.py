"""Which bundles a user's paths name, and which paths lie inside one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from g1_common.errors import G1Error
from g1_flight_recorder.bundle.archive import is_zip
from g1_flight_recorder.bundle.files import MANIFEST, MCAP, bag_advice, bags_in, bundle_dir
from g1_flight_recorder.bundle.reader import bundle_paths, folders_below


def find_bundles(paths: Sequence[Path]) -> list[Path]:
    """The bundles among the paths and in the folders among them, at any depth, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        is_folder = is_zip(path) or (path.is_dir() and not (path / MANIFEST).exists())
        inside = bundle_paths(path, nested=True) if is_folder else [bundle_dir(path)]
        if not inside:
            advice = "Give a bundle, or the recorder's output directory."
            raise G1Error(f"{path} holds no bundle. {bag_advice(bags) if (bags := find_bags(path)) else advice}")
        found |= {bundle.resolve(): bundle for bundle in inside}
    return list(found.values())


def find_bags(directory: Path) -> list[Path]:
    """The bags in a folder and the folders within it."""
    return [bag for folder in folders_below(directory) for bag in bags_in(folder)]


def is_one_bundle(path: Path, found: Sequence[Path]) -> bool:
    """Whether a path, in which these bundles were found, names one bundle and not a folder of them."""
    return len(found) == 1 and (found[0] in (path, path.parent) or is_zip(path))


def outside_bundles(path: str | Path) -> Path:
    """`path`, if writing there changes no bundle."""
    path = Path(path).expanduser()
    place = path.resolve()
    for folder in (place, *place.parents, path.parent.resolve()):
        if (folder / MANIFEST).exists() and (folder / MCAP).exists():
            raise G1Error(
                f"{path} is inside the bundle {folder}, which is never changed. Give another place with --out"
            )
    return path
