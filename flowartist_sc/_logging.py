"""Talk to the user as scanpy does: warnings always, progress on long runs, the rest by `scanpy.settings.verbosity`."""

import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

WARNING, INFO, HINT = 1, 2, 3
PATIENCE_SECONDS = 2
SILENCE = ("ignore", None, Warning, None, 0)  # the filter that importing scVelo adds


class FlowArtistWarning(UserWarning):
    """Any warning of ours."""


def _verbosity() -> int:
    # Whoever has not imported scanpy has not changed its default, and need not wait for it to load.
    return int(sys.modules["scanpy"].settings.verbosity) if "scanpy" in sys.modules else WARNING


def warn(message: str) -> None:
    """Issue a warning that points at the user's own line. Where scVelo has silenced all warnings, log it."""
    if "scvelo" in sys.modules and SILENCE in warnings.filters:
        log(WARNING, f"WARNING: {message}")
    frame, level = sys._getframe(), 1
    while frame.f_back and (
        Path(frame.f_code.co_filename).is_relative_to(Path(__file__).parent)
        or frame.f_globals.get("__name__") == "contextlib"
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FlowArtistWarning, stacklevel=level)


def log(level: int, message: str) -> None:
    """Write to scanpy's log if its verbosity is at least `level`."""
    if _verbosity() >= level:
        print(message, file=sys.modules["scanpy"].settings.logfile if "scanpy" in sys.modules else sys.stderr)


def progress_bar(steps: Iterable, total: int, label: str) -> Iterable:
    """Show a bar once a loop has run for a while."""
    return tqdm(steps, label, total, leave=False, delay=PATIENCE_SECONDS, disable=_verbosity() < WARNING)
