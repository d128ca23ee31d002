"""Data whose true flow is known."""

from ._at_rest import at_rest
from ._shapes import branch, circle, double_helix, spiral, swiss_roll
from ._velosim import velosim

__all__ = ["at_rest", "branch", "circle", "double_helix", "spiral", "swiss_roll", "velosim"]
