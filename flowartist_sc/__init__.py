"""Draw single-cell RNA velocity: a map and its vector field, learned together."""

import warnings
from importlib.metadata import version

import lazy_loader

__version__ = version("flowartist-sc")

# Torch, scanpy and matplotlib take seconds to import, so each part loads on first use; __init__.pyi lists them.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with warnings.catch_warnings():  # some libraries add warning filters when they are imported
        return _load(name)
