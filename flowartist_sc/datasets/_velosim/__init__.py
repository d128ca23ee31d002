"""The generative model of VeloSim (Zhang and Zhang, 2021; MIT licence), written anew in NumPy.

`_backbone` lays cells out and lets their identity drift, `_rates` turns identity into kinetic rates,
`_kinetics` integrates every gene through time, and `_simulate` joins the three.
"""

from ._simulate import velosim

__all__ = ["velosim"]
