"""Where the work runs, and who is told how far it has got."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import psutil
from numpy.typing import NDArray

from .arrays import row_slices, stack

if TYPE_CHECKING:
    from torch import Tensor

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
    start_thread: Callable[[], None] | None = None

    def tensor(self, array: NDArray) -> "Tensor":
        """Put an array on the device, floats in single precision."""
        import torch  # only here, so that plots and metrics do without it

        dtype = np.float32 if array.dtype.kind == "f" else np.int64
        return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(self.device)

    def map(self, function: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
        """Apply `function` to each item, in threads."""
        if self.n_threads == 1:
            return list(self.track(map(function, items), len(items), label))
        pool = ThreadPoolExecutor(self.n_threads, initializer=self.start_thread)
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


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    """Refuse at once what could never fit into this machine."""
    if n_bytes > (total := psutil.virtual_memory().total):
        msg = f"{purpose} would need about {n_bytes / 1e9:,.0f} GB; this machine has {total / 1e9:,.0f} GB. {remedy}"
        raise MemoryError(msg)
