"""Diffusion geometry for data with more than two axes, on arrays: nothing here knows AnnData or draws."""
