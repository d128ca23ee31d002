"""Line up the `backbone` labels of the R package VeloSim with its cells.

In a cycle-tree, VeloSim appends gene numbers to the labels. It also lists the labels depth first but stores the
edges sorted by parent, and so starts some edges from the time of the wrong parent.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._logging import warn
from ._velosim._backbone import CYCLE

LABEL_PATTERN = rf"{CYCLE}|\d+_\d+|\d+"  # the cycle, an edge, or an appended gene number
_TIME_TOLERANCE = 0.01  # times may have been rounded on saving


def align_labels(backbone: NDArray, time: NDArray, *, source: str) -> tuple[NDArray, NDArray]:
    """Return each cell's label and time, both corrected where VeloSim is known to get them wrong."""
    labels = _without_gene_numbers(backbone, len(time), source)
    if CYCLE not in labels:
        return labels, time
    listed = pd.unique(labels).tolist()
    edge_into = {label.partition("_")[2]: label for label in listed}
    parent = {label: edge_into.get(label.partition("_")[0], CYCLE) for label in listed if label != CYCLE}
    if _fits_clock(labels, time, parent):
        return labels, time

    parent_place = {CYCLE: -1} | {edge: listed.index(parent[edge]) for edge in parent}
    labels = np.array(sorted(labels, key=parent_place.__getitem__))
    stored = pd.unique(labels).tolist()
    mistaken_parent = {edge: stored[parent_place[edge]] for edge in parent}
    if not _fits_clock(labels, time, mistaken_parent):
        msg = (
            f"The branch labels in {source} do not fit the cells' times, as listed or in the order in which VeloSim "
            "stores a cycle-tree. Save the result without `backbone` to read it unlabelled."
        )
        raise ValueError(msg)
    corrected = time.copy()
    for edge in parent:  # depth first, so a parent is corrected before its children
        corrected[labels == edge] += corrected[labels == parent[edge]][-1] - time[labels == mistaken_parent[edge]][-1]
    warn(
        f"{source} lists the edges in another order than the cells, a known fault of VeloSim's cycle-trees. "
        "Corrected obs['branch'] and obs['pseudotime']; the times as saved are in obs['cell_time'].",
    )
    return labels, corrected


def _without_gene_numbers(backbone: NDArray, n_cells: int, source: str) -> NDArray:
    is_label = ~np.char.isdigit(backbone)
    if is_label.sum() != n_cells or not is_label[:n_cells].all():
        msg = f"{source} has {is_label.sum()} branch labels for {n_cells} cells. Is all of it from one run?"
        raise ValueError(msg)
    return backbone[:n_cells]


def _fits_clock(labels: NDArray, time: NDArray, parent: dict[str, str]) -> bool:
    """Whether the i-th cell of every edge comes between i - 1 and i after the last cell of its parent."""
    for edge in parent:
        elapsed = time[labels == edge] - time[labels == parent[edge]][-1]
        if np.abs(elapsed - np.arange(len(elapsed)) - 0.5).max() > 0.5 + _TIME_TOLERANCE:
            return False
    return True
