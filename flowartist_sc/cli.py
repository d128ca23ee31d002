"""Learn a FlowArtist map of the cells in a file, and draw it."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import flowartist_sc as fa

from ._files import written_atomically
from ._logging import FlowArtistWarning

if TYPE_CHECKING:
    from anndata import AnnData

INPUT_FORMATS = (".h5ad", ".loom", ".zarr")
FIGURE_FORMATS = (".pdf", ".png", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".mp4", ".html")
USUAL_LABELS = ("clusters", "cell_type", "celltype", "leiden", "louvain", "branch")
DEMO_FIGURE = Path("flowartist_demo.png")
FIT_OPTIONS = ("vkey", "xkey", "use_rep", "neighbors_key", "n_neighbors", "preset", "random_state", "device")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="flowartist", description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("input", nargs="?", type=Path, help="an .h5ad, .loom or .zarr with velocities or counts")
    source.add_argument("--demo", action="store_true", help=f"simulate the input; by default, draw {DEMO_FIGURE}")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.h5ad", help="write the cells with their map")
    parser.add_argument(
        "--plot", type=Path, metavar="FIGURE", help="draw the flow: .pdf, .png, .svg, .gif, .mp4, .html"
    )
    parser.add_argument("--color", help="a column of obs or a gene (default: a usual column of labels, if any)")
    parser.add_argument("--version", action="version", version=fa.__version__)
    fit = parser.add_argument_group("as for tl.flowartist")
    for name in FIT_OPTIONS:
        kind = int if name in ("n_neighbors", "random_state") else str
        fit.add_argument(f"--{name.replace('_', '-')}", type=kind, default=argparse.SUPPRESS)
    return parser


def _check_suffix(path: Path, allowed: Sequence[str]) -> None:
    if path.suffix.lower() not in allowed:
        msg = f"{path} must end in {' or '.join(allowed)}."
        raise ValueError(msg)


def _check_target(target: Path, allowed: Sequence[str], source: Path | None) -> None:
    """Refuse a path that could not be written, or must not be, before any work is done."""
    if source and (target.resolve().is_relative_to(source.resolve()) or (target.exists() and target.samefile(source))):
        msg = f"{target} would overwrite the input. Choose another path."
        raise ValueError(msg)
    _check_suffix(target, allowed)
    if target.is_dir():
        msg = f"{target} is a folder."
        raise IsADirectoryError(msg)
    if not target.parent.is_dir():
        msg = f"Cannot write {target}: there is no folder {target.parent}."
        raise FileNotFoundError(msg)


def _read(path: Path, files: ExitStack) -> "tuple[AnnData, bool]":
    """Return the cells, and whether their matrices are still on disk."""
    from ._anndata.files import open_cells, read_whole

    try:
        with warnings.catch_warnings(action="ignore"):  # about old encodings, which the user cannot act on here
            opened = open_cells(path, files)
            return (read_whole(path), False) if opened is None else (opened, True)
    except Exception as error:  # a damaged file can fail anywhere in the reader
        msg = f"Cannot read {path} as {path.suffix}: {error}"
        raise OSError(msg) from error


def _draw(adata: "AnnData", color: str | None, path: Path, *, is_chosen: bool) -> None:
    if path.suffix.lower() == ".html":
        fa.pl.flowartist_interactive(adata, color=color if is_chosen else None, save=path)
    elif path.suffix.lower() in (".gif", ".mp4"):
        fa.pl.flowartist_animation(adata, color=color, save=path)
    else:
        fa.pl.flowartist_stream(adata, color=color, save=path, show=False)


def _run(args: argparse.Namespace) -> None:
    if args.input:
        if not args.input.exists():
            msg = f"There is no file {args.input}."
            raise FileNotFoundError(msg)
        _check_suffix(args.input, INPUT_FORMATS)
    for target, allowed in ((args.output, [".h5ad"]), (args.plot, FIGURE_FORMATS)):
        if target:
            _check_target(target, allowed, args.input)

    with ExitStack() as files:  # both files appear together, or neither does
        output, plot = (path and files.enter_context(written_atomically(path)) for path in (args.output, args.plot))
        adata, is_on_disk = (fa.datasets.velosim("cycle_tree"), False) if args.demo else _read(args.input, files)
        color = args.color or next((label for label in USUAL_LABELS if label in adata.obs), None)
        if color is not None and color not in adata.obs and color not in adata.var_names:
            msg = f"--color {color!r} is neither a gene nor a column of obs (found {list(adata.obs)})."
            raise KeyError(msg)
        fa.tl.flowartist(adata, **{name: getattr(args, name) for name in FIT_OPTIONS if name in args})
        if plot:
            _draw(adata, color, plot, is_chosen=bool(args.color))
        if output:
            from ._anndata.files import write_beside, write_whole

            write_beside(adata, args.input, output) if is_on_disk else write_whole(adata, output)
    print("Wrote", " and ".join(str(path) for path in (args.output, args.plot) if path))


def _tell(kind: str, message: object) -> None:
    print(f"flowartist: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    args = parser.parse_args(argv)
    if not (args.output or args.plot):
        if not args.demo:
            parser.error("nothing to write: give -o, --plot or both")
        args.plot = DEMO_FIGURE
    try:
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("default", FlowArtistWarning)
            _run(args)
    except (KeyError, TypeError, ValueError, OSError, MemoryError, FloatingPointError, ImportError) as error:
        _tell("error", error.args[0] if isinstance(error, KeyError) else error)
        return 1
    except KeyboardInterrupt:
        _tell("error", "interrupted; nothing was written")
        return 130
    for note in notes:
        if issubclass(note.category, FlowArtistWarning):
            _tell("note", note.message)
    return 0
