"""Preprocessing: from entities that are seen repeatedly to positions and velocities."""

from ._from_tensor import from_tensor
from ._track_velocity import track_velocity

__all__ = ["from_tensor", "track_velocity"]
