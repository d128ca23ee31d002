"""Set up a runtime: check its device, and take over the libraries' threads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any

import torch
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from .runtime import Runtime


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
def runtime(
    device: object = None, track: Callable[[Iterable, int, str], Iterable] = Runtime.track
) -> Iterator[Runtime]:
    """Share out whole blocks among our own threads, and keep the libraries' threads at one meanwhile.

    Their threads wait for each other after every small operation, which is ruinous when another process holds a core.
    This way the result does not depend on the number of threads either.
    """
    name = "cpu" if device is None else _checked_device(str(device))
    with _single_threaded as n_threads, torch.inference_mode(False):
        n_threads = 1 if name.startswith("mps") else min(n_threads, cpu_count())  # Metal is not thread-safe
        yield Runtime(name, n_threads, track, partial(torch.set_num_threads, 1))
