"""Incident bundles: open one, verify it, list a directory of them.

bundle = open_bundle("incidents/20261225T201608.123Z-7f3a")
tilt = bundle.signals["tilt"]  # tilt.time_s, tilt.values
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from g1_flight_recorder.bundle.files import BundleError
    from g1_flight_recorder.bundle.gates import Gate
    from g1_flight_recorder.bundle.manifest import Manifest
    from g1_flight_recorder.bundle.reader import Bundle, list_bundles, open_bundle
    from g1_flight_recorder.bundle.verdict import Verdict, verify

__all__ = ["Bundle", "BundleError", "Gate", "Manifest", "Verdict", "list_bundles", "open_bundle", "verify"]
_MODULES = ("files", "manifest", "reader", "gates", "verdict")


def __getattr__(name: str) -> Any:
    """Each name is imported when it is asked for, since the nodes need neither the readers nor the gates."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
