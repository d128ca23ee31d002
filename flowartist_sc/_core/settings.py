"""The method's options, and the presets that fill them in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin

from .._checks import check_choice, check_number, check_positive


@dataclass(frozen=True)
class Settings:
    """Every option of the method; `tl.flowartist` describes each. `None` is estimated from the data."""

    n_neighbors: int = 30
    # the walk
    balance_genes: bool = True
    unsmoothed_weight: float = 0.5
    phase_weight: float | None = None
    kernel: Literal["adaptive", "fixed"] = "adaptive"
    beta: float | None = None
    sigma: float | None = None
    shared_neighbors: bool = True
    # diffusion
    renormalize: bool = True
    layout_beta_share: float = 1 / 6
    n_eigenvectors: int = 32
    # the flow's say in the layout
    time_weight: float = 1.5
    bridge_gaps: bool = True
    cycle_weight: float = 4.0
    # networks
    n_components: int = 2
    graph_input: bool = True
    n_frequencies: int = 48
    # losses
    distances: Literal["geodesic", "diffusion"] = "geodesic"
    stress: Literal["relative", "raw"] = "relative"
    flow_loss: Literal["plain", "contrastive"] = "plain"
    n_flow_neighbors: int = 0
    distance_weight: float = 0.35
    neighbor_weight: float = 1.0
    repulsion: float | None = None
    flow_weight: float = 1.0
    clearance_weight: float = 0.6
    ring_weight: float = 0.48
    continuity_weight: float = 0.2
    smoothness_weight: float = 0.0
    # training
    n_steps: int | None = None
    batch_size: int = 256
    learning_rate: float = 1e-2
    anneal: bool = True
    finish_field: bool = True

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value, types = field.name, getattr(self, field.name), get_args(field.type) or (field.type,)
            if value is None and type(None) in types:
                continue
            if get_origin(field.type) is Literal or bool in types:
                check_choice(name, value, (True, False) if bool in types else types)
            elif name in ("sigma", "learning_rate"):
                check_positive(name, value)
            else:
                check_number(name, value, *_RANGES.get(name, (0, math.inf)), whole=int in types)

    def steps_for(self, n_cells: int, elongation: float) -> int:
        """Thin trajectories need finer placement; so do more cells, though they also repeat each other."""
        return self.n_steps or int(180 * (1 + 3 * elongation) * max(1, n_cells / 12_000) ** 0.5)

    def repulsion_for(self, n_cells: int, elongation: float = 0) -> float:
        """Few cells and thin trajectories bead up without repulsion. Many cells swell under it, until branches meet."""
        most = max(0.62 + 0.5 * elongation, min(1, 220 / n_cells))
        by_size = min(most, max(0.3, (5000 / n_cells) ** 0.75))
        return by_size if self.repulsion is None else self.repulsion

    def raised_sizes(self) -> list[str]:
        """Name the options that cost memory and exceed their defaults."""
        sizes = ("n_neighbors", "n_eigenvectors", "n_frequencies", "n_flow_neighbors", "n_steps", "batch_size")
        return [name for name in sizes if (getattr(self, name) or 0) > (getattr(Settings, name) or 0)]

    def peak_bytes(self, n_cells: int) -> float:
        """Estimate the memory of a fit, beyond its input."""
        k, batch = min(self.n_neighbors, n_cells), min(self.batch_size, n_cells)
        placed = batch * (1 + min(self.n_flow_neighbors, k))
        per_cell = 2000 + 50 * k + 8 * min(self.n_eigenvectors, n_cells)
        per_step = 50 * batch * placed + 16 * self.n_frequencies * (placed + 4096)
        return n_cells * per_cell + 20 * k**2 + per_step + 500 * (self.n_steps or 0)


_RANGES = {
    "n_neighbors": (2, math.inf),
    "n_components": (2, 3),
    "n_eigenvectors": (2, math.inf),
    "n_steps": (1, math.inf),
    "batch_size": (8, math.inf),
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "n_neighbors": 200,  # Eq. 3 joins all pairs; on a narrow graph the eigenvectors of P_sd gather on few cells
        "balance_genes": False,
        "unsmoothed_weight": 0.0,
        "phase_weight": 0.0,
        "kernel": "fixed",
        "layout_beta_share": 1.0,
        "shared_neighbors": False,
        "renormalize": False,
        "n_eigenvectors": 16,
        "time_weight": 0.0,
        "bridge_gaps": False,
        "cycle_weight": 0.0,
        "graph_input": False,
        "n_frequencies": 0,
        "distances": "diffusion",
        "stress": "raw",
        "n_flow_neighbors": 10,
        "distance_weight": 1.0,
        "neighbor_weight": 0.0,
        "clearance_weight": 0.0,
        "ring_weight": 0.0,
        "continuity_weight": 0.0,
        "n_steps": 1500,
        "batch_size": 32,
        "learning_rate": 1e-3,
        "anneal": False,
        "finish_field": False,
    },
}


# What a tool without a map reads, and what one with only a field does.
MAP_OPTIONS = tuple(field.name for field in fields(Settings))
WALK_OPTIONS = MAP_OPTIONS[: MAP_OPTIONS.index("renormalize")]
FIELD_OPTIONS = (*WALK_OPTIONS, "n_components", "n_frequencies")
DIFFUSION_OPTIONS = (*WALK_OPTIONS, "renormalize")


def settings_for(preset: str, options: Mapping[str, Any], known: Sequence[str] = MAP_OPTIONS) -> Settings:
    """Fill in a preset, and override it with the `options` that are not `None`."""
    check_choice("preset", preset, PRESETS)
    if unknown := sorted(set(options) - set(known)):
        msg = f"Unknown options {unknown}. This tool's options are {list(known)}."
        raise TypeError(msg)
    return Settings(**PRESETS[preset] | {name: value for name, value in options.items() if value is not None})
