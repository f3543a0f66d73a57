"""Writes the sources of a ROS package with Unitree's types, from the layouts in robots/wire.py.

python write_package.py unitree_hg|unitree_go FOLDER
"""

import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

CMAKE_LISTS = """cmake_minimum_required(VERSION 3.19)
project({package})
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
rosidl_generate_interfaces({package} {files})
ament_package()
"""

PACKAGE_XML = """<?xml version="1.0"?>
<package format="3">
  <name>{package}</name>
  <version>0.0.0</version>
  <description>The types of Unitree's {package} that g1_flight_recorder records.</description>
  <maintainer email="maintainers@g1-flight-recorder.invalid">The g1_flight_recorder maintainers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
"""


def sources(package: str) -> dict[str, str]:
    """The text of each file, by its path in the package."""
    layouts = runpy.run_path(str(ROOT / "g1_flight_recorder/robots/wire.py"))["FIELDS"]
    messages = {
        f"{name.partition('/')[2]}.msg": "".join(
            f"{kind.rpartition('/')[2]}{f'[{length}]' if length else ''} {field}\n" for field, kind, length in fields
        )
        for name, fields in layouts.items()
        if name.startswith(f"{package}/")
    }
    return messages | {
        "CMakeLists.txt": CMAKE_LISTS.format(package=package, files=" ".join(messages)),
        "package.xml": PACKAGE_XML.format(package=package),
    }


if __name__ == "__main__":
    for relative, text in sources(sys.argv[1]).items():
        path = Path(sys.argv[2], relative)
        if not path.exists() or path.read_text(encoding="utf-8") != text:  # A new date would have it compiled again.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
