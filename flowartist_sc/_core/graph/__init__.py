"""Neighbours, the flashlight kernel, diffusion, geodesics, and the time and cycles of a flow on edges."""
