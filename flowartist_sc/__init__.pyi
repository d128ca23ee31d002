from . import datasets, get, metrics, pl, pp, tl
from .datasets._velosim_files import read_velosim

__all__ = ["datasets", "get", "metrics", "pl", "pp", "read_velosim", "tl"]
__version__: str
