"""The setting that keeps Fast DDS 3 (ROS 2 Kilted and later) from crashing a G1's publisher.

A process can have only one default participant profile, so where the user has a profile file, our nodes run with a
copy of it that has the setting added, and say so. config/dds/fastdds.xml has the setting for other programs.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from g1_common.errors import G1Error

PROPERTY, VALUE = "fastdds.type_propagation", "disabled"
VARIABLE, OLD_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE"
# Fast DDS reads this from the working directory, after the file that the variable names.
LOCAL_FILE, SKIP_LOCAL = "DEFAULT_FASTDDS_PROFILES.xml", "SKIP_DEFAULT_XML_FILE"
FIRST_RMW_WITH_FASTDDS_3 = 9


def needs_setting(rmw: str) -> bool:
    """Whether the middleware called `rmw` is Fast DDS 3 or later. An unknown version is taken to be."""
    if not rmw.startswith("rmw_fast"):
        return False
    for prefix in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
        if (manifest := Path(prefix, "share", rmw, "package.xml")).is_file():
            version = ElementTree.parse(manifest).findtext("version", "")
            return int(version.partition(".")[0] or FIRST_RMW_WITH_FASTDDS_3) >= FIRST_RMW_WITH_FASTDDS_3
    return True


def own_files(environment: Mapping[str, str]) -> list[Path]:
    """The profile files that Fast DDS would read, in order."""
    named = environment.get(VARIABLE) or environment.get(OLD_VARIABLE)
    local = Path(LOCAL_FILE).is_file() and not environment.get(SKIP_LOCAL, "").startswith("1")
    return [Path(name) for name in (named, local and LOCAL_FILE) if name]


def with_setting(files: list[Path]) -> bytes | None:
    """The files as one, with the setting in the default participant. None if they have it already.

    Raises:
        G1Error: A file can't be read.
    """
    root = ElementTree.Element("dds")
    for path in files:
        try:
            document = ElementTree.parse(path).getroot()
        except (OSError, ElementTree.ParseError) as error:
            advice = "Fix the file, or stop giving it to Fast DDS."
            raise G1Error(f"Can't read the Fast DDS profile file {path}: {error}. {advice}") from None
        for element in document.iter():  # Fast DDS ignores namespaces, and knows no prefixes.
            element.tag = element.tag.rpartition("}")[2]
        root.extend(document if document.tag == "dds" else [document])
    defaults = root.findall("profiles/participant[@is_default_profile='true']")
    if not defaults:
        attributes = {"profile_name": "g1_flight_recorder", "is_default_profile": "true"}
        defaults = [ElementTree.SubElement(_child(root, "profiles"), "participant", attributes)]
    properties = _child(defaults[-1], "rtps", "propertiesPolicy", "properties")
    setting = next((item for item in properties if item.findtext("name", "").strip() == PROPERTY), None)
    if setting is None:
        setting = ElementTree.SubElement(properties, "property")
    elif setting.findtext("value", "").strip() == VALUE:
        return None
    _child(setting, "name").text, _child(setting, "value").text = PROPERTY, VALUE
    text: bytes = ElementTree.tostring(root, "utf-8")
    return text


@contextmanager
def setting_applied() -> Iterator[None]:
    """The environment in which to create a process's first node. It is put back afterwards."""
    files = own_files(os.environ)
    if not (merged := with_setting(files)):
        yield
        return
    with tempfile.NamedTemporaryFile(suffix=".xml") as copy:
        copy.write(merged)
        copy.flush()
        if files:
            names = " and ".join(map(str, files))
            print(f"Using {names} with {PROPERTY}={VALUE}, which a G1 needs. Set that there too.", file=sys.stderr)
        chosen = {VARIABLE: copy.name, OLD_VARIABLE: None, SKIP_LOCAL: "1"}
        before = {name: os.environ.get(name) for name in chosen}
        _set(chosen)
        try:
            yield
        finally:
            _set(before)


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _child(element: ElementTree.Element, *tags: str) -> ElementTree.Element:
    for tag in tags:
        found = element.find(tag)
        element = ElementTree.SubElement(element, tag) if found is None else found
    return element
