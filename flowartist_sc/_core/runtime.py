"""Where the work runs, and who is told how far it has got."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import psutil
import scipy.sparse as sp
import torch
from joblib import cpu_count
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


def _untracked(steps: Iterable, total: int, label: str) -> Iterable:
    return steps


@dataclass(frozen=True)
class Runtime:
    """A torch device, a number of threads, and `track(steps, total, label)`, which wraps long loops."""

    device: str = "cpu"
    n_threads: int = 1
    track: Callable[[Iterable, int, str], Iterable] = _untracked

    def tensor(self, array: NDArray) -> torch.Tensor:
        """Put an array on the device, floats in single precision."""
        dtype = np.float32 if array.dtype.kind == "f" else np.int64
        return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(self.device)

    def map(self, function: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
        """Apply `function` to each item, in threads."""
        if self.n_threads == 1:
            return list(self.track(map(function, items), len(items), label))
        pool = ThreadPoolExecutor(self.n_threads, initializer=torch.set_num_threads, initargs=(1,))
        try:
            return list(self.track(pool.map(function, items), len(items), label))
        finally:
            pool.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the queue

    def both(self, first: Callable[[], T], second: Callable[[], R], label: str) -> tuple[T, R]:
        """Call two functions side by side."""
        calls: list[Callable[[], Any]] = [first, second]
        one, other = self.map(lambda call: call(), calls, label)
        return one, other

    def map_rows(self, function: Callable[[slice], Any], n_rows: int, label: str, block: int = 512) -> Any:
        """Apply `function` to consecutive slices of rows, and stack what it returns."""
        return stack(self.map(function, row_slices(n_rows, block), label))


SERIAL = Runtime()


def row_slices(n_rows: int, size: int) -> list[slice]:
    """Cut `n_rows` into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def stack(results: Sequence[Any]) -> Any:
    """Join row blocks: arrays into an array, tuples of arrays into a tuple, dicts of arrays into a dict."""
    if isinstance(results[0], dict):
        return {key: stack([result[key] for result in results]) for key in results[0]}
    if isinstance(results[0], tuple):
        return tuple(stack(column) for column in zip(*results, strict=True))
    return sp.vstack(results) if sp.issparse(results[0]) else np.concatenate(results)


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    """Refuse at once what could never fit into this machine."""
    if n_bytes > (total := psutil.virtual_memory().total):
        msg = f"{purpose} would need about {n_bytes / 1e9:,.0f} GB; this machine has {total / 1e9:,.0f} GB. {remedy}"
        raise MemoryError(msg)


def _checked_device(name: str) -> str:
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()
    except (AssertionError, ImportError, RuntimeError) as error:  # what torch raises depends on its build
        reason = str(error).splitlines()[0].split(". ")[0]
        msg = f"Device {name!r} is not available ({reason}). Leave out `device` to use the CPU."
        raise ValueError(msg) from error
    return str(probe.device)  # with its index, since each thread has a current device of its own


class _SingleThreaded:
    """Keeps the libraries at one thread from when the first of our calls begins until the last one ends."""

    def __init__(self) -> None:
        self._lock, self._n_calls, self._n_threads = Lock(), 0, 1
        self._pools: list[tuple[Any, int]] = []

    def __enter__(self) -> int:
        with self._lock:
            if not self._n_calls:
                self._n_threads = torch.get_num_threads()
                self._pools = [
                    (pool, pool.num_threads) for pool in ThreadpoolController().select(user_api="blas").lib_controllers
                ]
                for pool, _ in self._pools:
                    pool.set_num_threads(1)
            self._n_calls += 1
            torch.set_num_threads(1)
            return self._n_threads

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_calls -= 1
            torch.set_num_threads(self._n_threads)  # each thread has its own setting
            for pool, n_threads in self._pools if not self._n_calls else ():
                pool.set_num_threads(n_threads)


_single_threaded = _SingleThreaded()


@contextmanager
def runtime(device: object = None, track: Callable[[Iterable, int, str], Iterable] = _untracked) -> Iterator[Runtime]:
    """Share out whole blocks among our own threads, and keep the libraries' threads at one meanwhile.

    Their threads wait for each other after every small operation, which is ruinous when another process holds a core.
    This way the result does not depend on the number of threads either.
    """
    name = "cpu" if device is None else _checked_device(str(device))
    with _single_threaded as n_threads, torch.inference_mode(False):
        n_threads = 1 if name.startswith("mps") else min(n_threads, cpu_count())  # Metal is not thread-safe
        yield Runtime(name, n_threads, track)
