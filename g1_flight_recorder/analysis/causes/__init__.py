"""One module for each cause. A new module with a `Detector` in it is found by itself."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from g1_flight_recorder.analysis.diagnosis.cause import Detector


@cache
def detectors() -> dict[str, Detector]:
    """Each cause's detector, by the cause's name."""
    names = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return {
        kind.name: kind()
        for module in modules
        for kind in vars(module).values()
        if Detector in getattr(kind, "__mro__", ()) and kind.__module__ == module.__name__
    }
