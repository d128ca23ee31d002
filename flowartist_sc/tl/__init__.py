"""Tools: learn a map and its flow, test the flow, and follow it."""

from .._lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)
