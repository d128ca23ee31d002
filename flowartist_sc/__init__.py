"""Draw single-cell RNA velocity: a map and its vector field, learned together."""

from importlib.metadata import version

from ._lazy import attach

__version__ = version("flowartist-sc")
__getattr__, __dir__, __all__ = attach(__name__, __file__)
