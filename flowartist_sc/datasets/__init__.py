"""Data whose true flow is known."""

from ._shapes import branch, circle, double_helix, spiral, swiss_roll
from ._velosim import velosim

__all__ = ["branch", "circle", "double_helix", "spiral", "swiss_roll", "velosim"]
