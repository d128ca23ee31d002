"""Torch, scanpy and matplotlib take seconds to import, so each part of the package loads on first use."""

import gc
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import lazy_loader

FROZEN_BY_PYTHON = 1000  # some versions freeze a few hundred objects themselves


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Spare the search for garbage among the objects of an import: they all stay, and it adds a third to the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_freeze_count() < FROZEN_BY_PYTHON:  # the pair makes them old at once, but would thaw a user's
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()


@contextmanager
def importing_quietly() -> Iterator[None]:
    """Undo what some libraries do when they are imported: add warning filters, and draw from Python's generator."""
    state = random.getstate()
    try:
        with warnings.catch_warnings():
            yield
    finally:
        random.setstate(state)


def attach(package: str, file: str) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """Return `__getattr__`, `__dir__` and `__all__` for a package whose `__init__.pyi` lists its contents."""
    load, list_names, names = lazy_loader.attach_stub(package, file)

    def load_quietly(name: str) -> object:
        with importing_quietly(), _without_garbage_collection():
            return load(name)

    return load_quietly, list_names, names
