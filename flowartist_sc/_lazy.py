"""Torch, scanpy and matplotlib take seconds to import, so each part of the package loads on first use."""

import random
import warnings
from collections.abc import Callable

import lazy_loader


def attach(package: str, file: str) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """Return `__getattr__`, `__dir__` and `__all__` for a package whose `__init__.pyi` lists its contents."""
    load, list_names, names = lazy_loader.attach_stub(package, file)

    def load_quietly(name: str) -> object:
        """Undo what some libraries do on import: add warning filters, and draw from Python's generator."""
        state = random.getstate()
        try:
            with warnings.catch_warnings():
                return load(name)
        finally:
            random.setstate(state)

    return load_quietly, list_names, names
