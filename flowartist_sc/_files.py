"""Write files whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def written_atomically(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path of the same name, and move it onto `path` if all goes well, with the mode that it had."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=".flowartist-") as folder:
        yield Path(folder) / target.name
        if target.exists():
            shutil.copymode(target, Path(folder) / target.name)
        (Path(folder) / target.name).replace(target)
