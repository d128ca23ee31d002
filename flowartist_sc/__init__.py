"""Draw single-cell RNA velocity: a map and its vector field, learned together."""

from importlib.metadata import version

import lazy_loader

__version__ = version("flowartist-sc")

# Torch, scanpy and matplotlib take seconds to import, so each part loads on first use; __init__.pyi lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
