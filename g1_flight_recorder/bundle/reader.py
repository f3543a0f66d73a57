"""Opens bundles."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from g1_flight_recorder.bundle.archive import is_zip
from g1_flight_recorder.bundle.bag_reader import Contents, as_evidence, read_contents
from g1_flight_recorder.bundle.continuity import Continuity, continuity
from g1_flight_recorder.bundle.deploy_link import linked_sha256
from g1_flight_recorder.bundle.evidence import Evidence
from g1_flight_recorder.bundle.fall import find_fall
from g1_flight_recorder.bundle.files import (
    BundleError,
    bundle_dir,
    bundles_in_zip,
    is_bundle,
    read_manifest,
    refuse_a_bag,
)
from g1_flight_recorder.bundle.manifest import Fall, Manifest
from g1_flight_recorder.signals import Signals


class Bundle:
    """A committed incident. The MCAP is read when it is first needed.

    Attributes:
        path: The bundle's directory.
        manifest: Its manifest.json.
    """

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest

    @cached_property
    def contents(self) -> Contents:
        """The parts of the MCAP. Not public."""
        return read_contents(self.path)

    @cached_property
    def evidence(self) -> Evidence:
        """Each channel's raw messages and their rows. Not public."""
        return as_evidence(self.contents, self.manifest)

    @cached_property
    def continuity(self) -> dict[str, Continuity]:
        """How whole each channel is, by today's rules. Not public."""
        return {topic: continuity(self.evidence, track) for topic, track in self.evidence.tracks.items()}

    @property
    def signals(self) -> Signals:
        """The named signals, such as `tilt` and `joint_position`."""
        return self.evidence.signals

    @property
    def deploy_sha256(self) -> str | None:
        """The hash of its kept deployment: the one that it was last cut with, or was recorded with. Not public."""
        return linked_sha256(self.path) or self.manifest.profile.deploy_sha256

    @cached_property
    def fall(self) -> Fall:
        """Whether the robot fell: as the manifest says, or from the messages if it is too old to say."""
        return self.manifest.fall or find_fall(self.signals)


def open_bundle(path: Bundle | str | Path) -> Bundle:
    """Open a bundle by its directory, one of its files or its .zip. CRCs are checked; for the hashes, use `verify`.

    A Bundle is given back as it is.

    Raises:
        BundleError: It is no bundle, is damaged, or has a newer format.
    """
    if isinstance(path, Bundle):
        return path
    directory = bundle_dir(path)
    return Bundle(directory, read_manifest(directory))


def bundle_paths(directory: str | Path, *, nested: bool = False) -> list[Path]:
    """The bundles in a directory, oldest first, or the directory itself if it is one. Unfinished work is left out.

    Args:
        nested: Look in the folders within it too, at any depth.
    """
    directory = Path(directory).expanduser()
    if is_zip(directory):
        return bundles_in_zip(directory)
    if is_bundle(directory):
        return [directory]
    if not directory.is_dir():
        refuse_a_bag(directory)
        raise BundleError(f"{directory} is not a directory. Give the recorder's output directory, such as incidents")
    folders = folders_below(directory) if nested else [directory]
    found = [each for folder in folders for each in folder.glob("[!.]*/") if is_bundle(each)]
    if not found:
        refuse_a_bag(directory)
    return sorted(found, key=lambda path: (path.name, path))


def folders_below(directory: Path) -> list[Path]:
    """A folder and all within it that may hold bundles: not bundles themselves, hidden folders or links."""
    folders = [directory] if directory.is_dir() and not is_bundle(directory) else []
    for folder in folders:
        inside = sorted(folder.glob("[!.]*/"))
        folders += [each for each in inside if each.is_dir() and not (each.is_symlink() or is_bundle(each))]
    return folders


def list_bundles(directory: str | Path, *, nested: bool = False) -> tuple[list[Bundle], list[str]]:
    """The bundles in a directory, oldest first, and a message for each that can't be opened.

    Args:
        nested: Look in the folders within it too, at any depth.
    """
    bundles, problems = [], []
    for path in bundle_paths(directory, nested=nested):
        try:
            bundles.append(open_bundle(path))
        except (BundleError, OSError) as error:
            problems.append(str(error))
    return bundles, problems
