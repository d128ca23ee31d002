"""A negative control made from the user's own counts."""

from copy import deepcopy

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from .._anndata.layers import inventory
from .._anndata.pairs import Pair, find_counts, find_labelled
from .._checks import RandomState, make_generator
from .._core.compute.arrays import divide, row_sums
from .._core.compute.matrices import Matrix, is_dask


def _molecules(adata: AnnData, pair: Pair) -> list[sp.csr_matrix]:
    """Read the spliced and the unspliced counts as sparse molecules."""
    matrices = []
    for place in pair.places.values():
        stored: Matrix = place.read(adata)
        counts = sp.csr_matrix(stored.compute() if is_dask(stored) else stored[:], dtype=np.float64)
        values = counts.data[counts.data != 0]
        if (
            not (np.isfinite(values).all() and (values > 0).all())
            or np.sum(values != np.rint(values)) > len(values) / 2
        ):
            msg = f"{place} must hold raw counts, whose molecules can be dealt out. Call `at_rest` before normalising."
            raise ValueError(msg)
        matrices.append(counts)
    return [sum(matrices[1:-1], matrices[0]), matrices[-1]]


def at_rest(adata: AnnData, *, random_state: RandomState = 0) -> AnnData:
    """Return the same cells with no motion left: a negative control for any velocity method.

    Each cell keeps its molecules of each gene. They are dealt out again between spliced and unspliced, at the gene's
    ratio over all cells.

    Parameters
    ----------
    adata
        Cells with raw `spliced` and `unspliced` counts under any of the names that `tl.flowartist` finds, or with
        labelled `total` and `new` counts. They are read into memory.
    random_state
        Seed or generator.

    Returns
    -------
    A new object with the sparse layers `spliced` and `unspliced`, or `total` and `new`, and the first of these as `X`.
    It keeps `obs`, `var` and the colours of categories, but no other layer, layout or result.

    Examples
    --------
    >>> control = fa.datasets.at_rest(adata)
    >>> fa.tl.flowartist(control)
    >>> fa.pl.flowartist_stream(control)  # should draw no line
    """
    rng, splicing = make_generator(random_state), find_counts(adata)
    pair = splicing or find_labelled(adata)
    if pair is None:
        msg = f"`at_rest` needs the layers 'spliced' and 'unspliced', or 'total' and 'new' ({inventory(adata)})."
        raise KeyError(msg)
    first, young = _molecules(adata, pair)
    total = sp.csr_matrix(first + young if splicing else first)
    total.sum_duplicates()
    share = divide(row_sums(young.T), row_sums(total.T)).clip(0, 1)
    young = total.copy()
    whole = np.floor(total.data + rng.random(total.nnz))  # a fraction of a molecule is one with that chance
    total.data, young.data = whole, rng.binomial(whole.astype(np.int64), share[total.indices]).astype(np.float64)
    layers = {"spliced": total - young, "unspliced": young} if splicing else {"total": total, "new": young}
    layers = {key: layer.astype(np.float32) for key, layer in layers.items()}
    for layer in layers.values():
        layer.eliminate_zeros()

    def annotations(frame: Matrix, *stale: str) -> Matrix:
        frame = frame.to_memory() if hasattr(frame, "to_memory") else frame
        return frame.drop(columns=[name for name in frame.columns if str(name).startswith(stale)])

    return AnnData(
        next(iter(layers.values())).copy(),
        obs=annotations(adata.obs, "flowartist_", "velocity_", "initial_size"),
        var=annotations(adata.var, "velocity_", "fit_"),
        uns={key: deepcopy(value) for key, value in adata.uns.items() if key.endswith("_colors")},
        layers=layers,
    )
