"""Cell identity: latent factors that drift along the edges of a tree or around a cycle."""

from dataclasses import dataclass
from typing import NamedTuple

import newick
import numpy as np
from numpy.typing import NDArray

N_RATES = 3  # promoter activation, promoter inactivation, transcription
CYCLE = "cycle"
_FACTOR_CENTRE = 1.0
_HALF_CYCLE_LENGTH = 10.0
_MIN_CELLS_PER_EDGE = 2


class Edge(NamedTuple):
    """An edge of a tree; `parent` is the label of the edge before it, or None at the root."""

    label: str
    parent: str | None
    length: float


class Segment(NamedTuple):
    """The cells of one edge or of the cycle, in the order of time; `factors` is (cells, rates, factors)."""

    label: str
    parent: str | None
    factors: NDArray


@dataclass(frozen=True)
class FactorModel:
    """Per rate, `n_dynamic` Brownian factors followed by `n_static` that each cell draws afresh."""

    n_dynamic: int
    n_static: int
    static_sd: float

    def walk(self, start: NDArray | float, length: float, n_steps: int, rng: np.random.Generator) -> NDArray:
        """Dynamic factors after each of `n_steps` equal steps, with unit variance per unit of `length`."""
        steps = rng.normal(scale=np.sqrt(length / n_steps), size=(n_steps, N_RATES, self.n_dynamic))
        return start + steps.cumsum(axis=0)

    def with_static(self, dynamic: NDArray, rng: np.random.Generator) -> NDArray:
        """Append the static factors."""
        static = rng.normal(_FACTOR_CENTRE, self.static_sd, size=(len(dynamic), N_RATES, self.n_static))
        return np.concatenate([dynamic, static], axis=-1)


def parse_tree(tree: str) -> list[Edge]:
    """List the edges depth first, with nodes numbered as in R: leaves, then the root, then inner nodes."""
    if not isinstance(tree, str):
        msg = f"`tree` must be a Newick string, not {tree!r}."
        raise TypeError(msg)
    try:
        edges = _list_edges(tree)
    except ValueError as error:
        msg = f"`tree` must be one Newick tree such as '((A:1,B:1):0.5);', not {tree!r}: {error}"
        raise ValueError(msg) from error
    lengths = np.array([edge.length for edge in edges])
    if not (np.isfinite(lengths).all() and lengths.min() >= 0 and lengths.max() > 0):
        msg = f"The edge lengths of `tree` must be finite, non-negative and not all zero, found {lengths.tolist()}."
        raise ValueError(msg)
    return edges


def _list_edges(tree: str) -> list[Edge]:
    roots = newick.loads(tree.strip())
    if len(roots) != 1:
        msg = f"found {len(roots)} trees"
        raise ValueError(msg)
    root = newick.Node(descendants=roots) if roots[0].length else roots[0]  # a length on the root is a trunk
    if root.is_leaf:
        msg = "it has no edges"
        raise ValueError(msg)
    nodes = list(root.walk())
    n_lengths = tree.count(":")  # the parser reports a missing length as 0
    if 0 < n_lengths < len(nodes) - 1:
        msg = "give every edge a length, or none"
        raise ValueError(msg)
    number = {node: i for i, node in enumerate(sorted(nodes, key=lambda node: not node.is_leaf), start=1)}
    label = {node: f"{number[node.ancestor]}_{number[node]}" for node in nodes[1:]}
    return [Edge(label[node], label.get(node.ancestor), node.length if n_lengths else 1) for node in label]


def tree_segments(
    edges: list[Edge], n_cells: int, model: FactorModel, rng: np.random.Generator, *, n_burn_in: int, after: str | None
) -> list[Segment]:
    """Spread `n_cells` over the edges by length.

    Edges at the root follow the segment `after`, and begin with `n_burn_in` further cells.
    """
    ends: dict[str | None, NDArray | float] = {None: _FACTOR_CENTRE}
    segments = []
    for edge, size in zip(edges, _share_cells(edges, n_cells), strict=True):
        path = model.walk(ends[edge.parent], edge.length, size + (0 if edge.parent else n_burn_in), rng)
        ends[edge.label] = path[-1]
        segments.append(Segment(edge.label, edge.parent or after, model.with_static(path, rng)))
    return segments


def _share_cells(edges: list[Edge], n_cells: int) -> list[int]:
    # VeloSim rounds every edge up and cuts the surplus off the end, which can cost a large tree whole leaves.
    reserved = _MIN_CELLS_PER_EDGE * len(edges)
    if n_cells < reserved:
        msg = f"A tree of {len(edges)} edges needs at least {reserved} cells but gets {n_cells}. Raise `n_obs`."
        raise ValueError(msg)
    distance = np.cumsum([0, *(edge.length for edge in edges)])
    bounds = np.rint(distance / distance[-1] * (n_cells - reserved))
    return [_MIN_CELLS_PER_EDGE + int(share) for share in np.diff(bounds)]


def cycle_segment(
    n_cells: int, period: int, model: FactorModel, rng: np.random.Generator, *, n_skipped: int
) -> Segment:
    """Walk out, undo the steps in shuffled order to return by another route, and repeat after `period` cells."""
    n_outward = period // 2 + 1
    outward = model.walk(_FACTOR_CENTRE, _HALF_CYCLE_LENGTH, n_skipped + n_outward, rng)[n_skipped:]
    undone = rng.permutation(np.diff(outward, axis=0))[: period - n_outward]
    lap = model.with_static(np.concatenate([outward, outward[-2] - undone.cumsum(axis=0)]), rng)
    return Segment(CYCLE, None, lap[np.arange(n_cells) % period])
