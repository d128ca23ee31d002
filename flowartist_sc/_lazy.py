"""Torch, scanpy and matplotlib take seconds to import, so each part of the package loads on first use."""

import gc
import warnings
from collections.abc import Callable

import lazy_loader


def attach(package: str, file: str) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """Return `__getattr__`, `__dir__` and `__all__` for a package whose `__init__.pyi` lists its contents."""
    load, list_names, names = lazy_loader.attach_stub(package, file)

    def load_quietly(name: str) -> object:
        collecting = gc.isenabled()
        gc.disable()  # an import leaves little garbage, and looking for it takes a fifth of the time
        try:
            with warnings.catch_warnings():  # some libraries add warning filters when they are imported
                return load(name)
        finally:
            if collecting:
                gc.enable()

    return load_quietly, list_names, names
