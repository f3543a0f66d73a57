"""What a person found: kept in `.labels/` beside a bundle, since the bundle itself never changes."""

from __future__ import annotations

from pathlib import Path

from pydantic import ConfigDict, Field, ValidationError

from g1_common.errors import G1Error
from g1_common.files import atomic_file
from g1_flight_recorder.bundle.archive import archive_of
from g1_flight_recorder.bundle.incident import MAX_NOTE_CHARS, MAX_REASON_CHARS, Stored

LABEL_DIR = ".labels"
NO_CAUSE = "none"
_FOLDER_LABEL = "_folder.json"


class Label(Stored):
    """Each value that is set overrules what the program found. A folder's label has only `robot`."""

    model_config = ConfigDict(extra="forbid")

    cause: str | None = Field(default=None, min_length=1, max_length=MAX_REASON_CHARS)
    joint: str | None = Field(default=None, min_length=1, max_length=MAX_REASON_CHARS)
    fell: bool | None = None
    robot: str | None = Field(default=None, min_length=1, max_length=MAX_REASON_CHARS)
    note: str | None = Field(default=None, max_length=MAX_NOTE_CHARS)


def label_path(bundle: Path) -> Path:
    """Where a bundle's label is kept. For one in a .zip, that is beside the .zip."""
    return (archive_of(bundle) or bundle.resolve()).parent / LABEL_DIR / f"{bundle.resolve().name}.json"


def folder_label_path(folder: Path) -> Path:
    """Where the label of all bundles in and below a folder is kept."""
    return folder / LABEL_DIR / _FOLDER_LABEL


def read_label(path: Path) -> Label:
    """The label in a file, or an empty one if there is none. Raises G1Error if it is damaged."""
    try:
        return Label.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except (FileNotFoundError, NotADirectoryError):
        return Label()
    except OSError as error:
        raise G1Error(f"The label {path} can't be read: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise G1Error(f"The label {path} is not valid: {' '.join([*map(str, first['loc']), first['msg']])}.") from None


def write_label(path: Path, label: Label) -> None:
    """Replace a label. An empty one is removed."""
    if label == Label():
        path.unlink(missing_ok=True)
        return
    with atomic_file(path, overwrite=True) as staged:
        staged.write_text(label.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")


def label_of(bundle: Path) -> Label:
    """A bundle's label. If that names no robot, the nearest folder above it that does gives the name."""
    label = read_label(path := label_path(bundle))
    for folder in path.parent.parents:
        label.robot = label.robot or read_label(folder_label_path(folder)).robot
    return label
