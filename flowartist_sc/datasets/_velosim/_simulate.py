"""The public simulator: check the settings, run the stages and build the AnnData."""

from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from ..._checks import RandomState, check_integer, check_number, make_generator
from .._common import assemble
from ._backbone import CYCLE, FactorModel, Segment, cycle_segment, parse_tree, tree_segments
from ._kinetics import State, empty_state, integrate
from ._rates import draw_rates


class _Defaults(NamedTuple):
    mean_splicing: float
    mean_degradation: float
    static_sd: float
    n_unstable: int


_DEFAULTS = {
    "tree": _Defaults(mean_splicing=0.8, mean_degradation=0.4, static_sd=0.1, n_unstable=1),
    "cycle": _Defaults(mean_splicing=0.8, mean_degradation=0.8, static_sd=0.1, n_unstable=10),
    "cycle_tree": _Defaults(mean_splicing=1.2, mean_degradation=0.8, static_sd=0.4, n_unstable=10),
}
_FOUR_LEAVES = "(((A:1,B:1):0.5,(C:1,D:1):0.5):0.75);"
_MIN_PERIOD = 4
_TURNOVER_SD = 0.1
# A negative rate would make a gene explode, and one above 2 would remove more RNA in a step than there is.
_TURNOVER_RANGE = (0.01, 2)


def velosim(
    kind: Literal["tree", "cycle", "cycle_tree"],
    *,
    n_obs: int = 2000,
    n_vars: int = 500,
    capture_rate: float | None = 0.2,
    random_state: RandomState = 0,
    tree: str | None = None,
    n_cycle: int | None = None,
    n_second_lap: int | None = None,
    n_unstable: int | None = None,
    n_factors: int = 20,
    n_dynamic_factors: int = 12,
    static_sd: float | None = None,
    effect_probability: float = 0.3,
    burstiness: float = 0,
    transcription_scale: float = 1,
    high_expression_share: float = 0.015,
) -> AnnData:
    """Simulate spliced and unspliced counts along a known trajectory, with the model of VeloSim.

    Latent factors drift along the trajectory and set each gene's kinetic rates. Cells are successive snapshots of one
    run, about one unit of time apart, so more cells also means slower change relative to splicing and decay.

    Parameters
    ----------
    kind
        A branching `"tree"`, a `"cycle"`, or a `"cycle_tree"`, in which a cycle leads into a tree.
    n_obs, n_vars
        Numbers of cells and genes.
    capture_rate
        Chance that a molecule is counted. `None` gives the true amounts, which are not integers.
        One seed gives the same cells at every rate.
    random_state
        Seed or generator; `None` gives new data at every call.
    tree
        A Newick tree; by default a trunk that forks twice into four leaves. Edges get cells in proportion to their
        length, or equally if the tree has no lengths. A length on the root adds a trunk.
    n_cycle
        Cells in the cycle of a `"cycle_tree"`; by default a quarter.
    n_second_lap
        Cells of the cycle that repeat its beginning; by default 5% of a `"cycle"` and none of a `"cycle_tree"`.
    n_unstable
        Leading cells that a `"tree"` drops while RNA builds up from zero (default 1), or leading steps of the drift
        that a cycle skips (default 10).
    n_factors, n_dynamic_factors
        Latent factors per rate, and how many of them follow the trajectory. The others are static noise.
    static_sd
        Standard deviation of the static factors; by default 0.4 for a `"cycle_tree"` and else 0.1.
    effect_probability
        Chance that a factor affects a gene.
    burstiness
        Slows promoter switching in the first half of the genes by a factor of `10**burstiness`.
    transcription_scale
        Multiplies all transcription rates.
    high_expression_share
        Share of genes that are transcribed 16 to 32 times faster.

    Returns
    -------
    An AnnData with these fields:

    `X`, `layers["spliced"]`, `layers["unspliced"]`
        Counts; `X` is a copy of the spliced ones.
    `layers["true_velocity"]`
        Rate of change of the true spliced amounts. Multiply by `capture_rate` for the scale of the counts.
    `obs["pseudotime"]`, `obs["branch"]`
        True time, and `"cycle"` or the edge as `"parent_child"`. Nodes are numbered from 1: the leaves in the order
        of `tree`, then the root, then inner nodes.
    `obs["cycle_phase"]`
        If there is a cycle, the position on it from 0 to 1; NaN on the tree.
    `var["true_beta"]`, `var["true_gamma"]`
        Splicing and degradation rates.
    `uns["velosim"]`
        The settings, as arguments of this function. `random_state` is None unless it was an integer.

    Examples
    --------
    >>> adata = velosim("tree", tree="((A:1,B:2):1);", n_obs=400, n_vars=50)
    >>> list(adata.obs["branch"].cat.categories)
    ['3_4', '4_1', '4_2']
    """
    if not isinstance(kind, str) or kind not in _DEFAULTS:
        msg = f"`kind` must be one of {list(_DEFAULTS)}, not {kind!r}."
        raise ValueError(msg)
    defaults = _DEFAULTS[kind]
    static_sd = defaults.static_sd if static_sd is None else static_sd
    n_unstable = defaults.n_unstable if n_unstable is None else n_unstable
    check_integer("n_obs", n_obs, low=_MIN_PERIOD)
    check_integer("n_vars", n_vars, low=1)
    check_integer("n_unstable", n_unstable, low=0)
    check_integer("n_factors", n_factors, low=1)
    check_integer("n_dynamic_factors", n_dynamic_factors, low=0, high=n_factors)
    check_number("static_sd", static_sd, low=0)
    check_number("effect_probability", effect_probability, low=0, high=1)
    check_number("burstiness", burstiness, low=0, high=10)
    check_number("transcription_scale", transcription_scale, low=0)
    check_number("high_expression_share", high_expression_share, low=0, high=1)
    if capture_rate is not None:
        check_number("capture_rate", capture_rate, low=0, high=1)
    layout = _resolve_layout(kind, n_obs, tree=tree, n_cycle=n_cycle, n_second_lap=n_second_lap)
    rate_settings = {
        "effect_probability": effect_probability,
        "burstiness": burstiness,
        "transcription_scale": transcription_scale,
        "high_expression_share": high_expression_share,
    }
    rng = make_generator(random_state)

    model = FactorModel(n_dynamic_factors, n_factors - n_dynamic_factors, static_sd)
    cycle_cells = n_obs if kind == "cycle" else layout.get("n_cycle", 0)
    period = cycle_cells - layout.get("n_second_lap", 0)
    n_burn_in = 0 if cycle_cells else n_unstable
    segments = [cycle_segment(cycle_cells, period, model, rng, n_skipped=n_unstable)] if cycle_cells else []
    if "tree" in layout:
        edges, after = parse_tree(layout["tree"]), CYCLE if cycle_cells else None
        segments += tree_segments(edges, n_obs - cycle_cells, model, rng, n_burn_in=n_burn_in, after=after)

    rates = draw_rates(np.concatenate([segment.factors for segment in segments]), n_vars, rng, **rate_settings)
    splicing = rng.normal(defaults.mean_splicing, _TURNOVER_SD, n_vars).clip(*_TURNOVER_RANGE)
    degradation = rng.normal(defaults.mean_degradation, _TURNOVER_SD, n_vars).clip(*_TURNOVER_RANGE)
    cells, time, branch = _run_segments(segments, rates, splicing, degradation, rng, n_burn_in=n_burn_in)

    layers = {
        "spliced": _capture(cells.spliced, capture_rate, rng),
        "unspliced": _capture(cells.unspliced, capture_rate, rng),
        "true_velocity": splicing * cells.unspliced - degradation * cells.spliced,
    }
    adata = assemble(layers, x_layer="spliced", pseudotime=time, branch=branch)
    if cycle_cells:
        adata.obs["cycle_phase"] = np.where(branch == CYCLE, time / period % 1, np.nan)
    adata.var["true_beta"], adata.var["true_gamma"] = splicing, degradation
    adata.uns["velosim"] = {
        "kind": kind,
        "n_obs": n_obs,
        "n_vars": n_vars,
        "capture_rate": capture_rate,
        "random_state": random_state if isinstance(random_state, Integral) else None,
        "n_unstable": n_unstable,
        "n_factors": n_factors,
        "n_dynamic_factors": n_dynamic_factors,
        "static_sd": static_sd,
        **layout,
        **rate_settings,
    }
    return adata


def _resolve_layout(kind: str, n_obs: int, **given: Any) -> dict[str, Any]:
    """Complete and check the arguments that only some kinds have."""
    layouts: dict[str, dict[str, Any]] = {
        "tree": {"tree": _FOUR_LEAVES},
        "cycle": {"n_second_lap": n_obs // 20},
        "cycle_tree": {"tree": _FOUR_LEAVES, "n_cycle": max(n_obs // 4, _MIN_PERIOD), "n_second_lap": 0},
    }
    layout = layouts[kind]
    for name, value in given.items():
        if value is None:
            continue
        if name not in layout:
            msg = f"`{name}` applies to {[other for other in layouts if name in layouts[other]]}, not to {kind!r}."
            raise ValueError(msg)
        layout[name] = value
    if "n_cycle" in layout:
        check_integer("n_cycle", layout["n_cycle"], low=_MIN_PERIOD, high=n_obs)
    if "n_second_lap" in layout:
        check_integer("n_second_lap", layout["n_second_lap"], low=0, high=layout.get("n_cycle", n_obs) - _MIN_PERIOD)
    return layout


def _run_segments(
    segments: list[Segment],
    rates: NDArray,
    splicing: NDArray,
    degradation: NDArray,
    rng: np.random.Generator,
    *,
    n_burn_in: int,
) -> tuple[State, NDArray, NDArray]:
    """Integrate each segment from the last cell of its parent; return the cells' states, times and labels."""
    last_cell: dict[str | None, tuple[State, float]] = {None: (empty_state(len(splicing), rng), 0)}
    bounds = np.cumsum([len(segment.factors) for segment in segments])[:-1]
    states, times, labels = [], [], []
    for segment, own_rates in zip(segments, np.split(rates, bounds, axis=1), strict=True):
        start, start_time = last_cell[segment.parent]
        offsets = rng.random(len(segment.factors))
        snapshots = integrate(start, own_rates, splicing, degradation, offsets, rng)
        time = start_time + np.arange(len(offsets)) + offsets
        last_cell[segment.label] = snapshots[-1], time[-1]
        first = 0 if segment.parent else n_burn_in
        states += snapshots[first:]
        times.append(time[first:])
        labels += [segment.label] * (len(time) - first)
    return State(*map(np.array, zip(*states, strict=True))), np.concatenate(times), np.array(labels)


def _capture(amounts: NDArray, capture_rate: float | None, rng: np.random.Generator) -> NDArray:
    return amounts if capture_rate is None else rng.binomial(np.rint(amounts).astype(np.int64), capture_rate)
