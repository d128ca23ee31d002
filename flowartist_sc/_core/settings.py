"""The method's options, and the presets that fill them in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin


@dataclass(frozen=True)
class Settings:
    """Every option of the method; docs/method.md explains each. `None` is estimated from the data."""

    n_neighbors: int = 30
    n_components: int = 2
    # spaces
    balance_genes: bool = True
    unsmoothed_weight: float = 0.5
    phase_weight: float | None = None
    # kernel and diffusion
    kernel: Literal["adaptive", "fixed"] = "adaptive"
    beta: float | None = None
    sigma: float | None = None
    layout_beta_share: float = 1 / 6
    shared_neighbors: bool = True
    renormalize: bool = True
    n_eigenvectors: int = 32
    # the flow's say in the layout
    time_weight: float = 1.65
    bridge_gaps: bool = True
    cycle_weight: float = 4.0
    # networks
    graph_input: bool = True
    n_frequencies: int = 48
    # losses
    distances: Literal["geodesic", "diffusion"] = "geodesic"
    stress: Literal["relative", "raw"] = "relative"
    flow_loss: Literal["scaled", "plain", "contrastive"] = "scaled"
    n_flow_neighbors: int = 0
    distance_weight: float = 0.35
    neighbor_weight: float = 1.0
    repulsion: float | None = None
    flow_weight: float = 0.1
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
            if problem := _problem(field.name, field.type, getattr(self, field.name)):
                msg = f"`{field.name}` must be {problem}, not {getattr(self, field.name)!r}."
                raise ValueError(msg)

    def steps_for(self, n_cells: int, thinness: float) -> int:
        """Thin trajectories need finer placement; so do more cells, though they also repeat each other."""
        return self.n_steps or int(180 * (1 + 2 * thinness) * max(1, n_cells / 12_000) ** 0.5)

    def repulsion_for(self, n_cells: int) -> float:
        """More cells have smaller neighbourhoods, and under full repulsion swell until branches run together."""
        return min(0.62, max(0.3, (5000 / n_cells) ** 0.75)) if self.repulsion is None else self.repulsion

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


_MINIMUM = {"n_neighbors": 2, "n_components": 2, "n_eigenvectors": 2, "n_steps": 1, "batch_size": 8}
_POSITIVE = {"sigma", "learning_rate"}


def _problem(name: str, annotation: Any, value: Any) -> str | None:
    """Say what the value should have been, if it is not that."""
    allowed = get_args(annotation) or (annotation,)
    if get_origin(annotation) is Literal:
        return None if value in allowed else f"one of {list(allowed)}"
    if value is None and type(None) in allowed:
        return None
    if bool in allowed:
        return None if value in (True, False) else "True or False"
    if name == "n_components":
        return None if isinstance(value, Integral) and value in (2, 3) else "2 or 3"
    if int in allowed:
        least = _MINIMUM.get(name, 0)
        return None if isinstance(value, Integral) and int(value) >= least else f"an integer of at least {least}"
    usable = isinstance(value, Real) and 0 <= float(value) < float("inf")
    if name in _POSITIVE:
        return None if usable and value > 0 else "a positive number"
    return None if usable else "a number of at least 0"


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
        "flow_loss": "plain",
        "n_flow_neighbors": 10,
        "distance_weight": 1.0,
        "neighbor_weight": 0.0,
        "flow_weight": 1.0,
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
WALK_OPTIONS = (
    "n_neighbors",
    "balance_genes",
    "unsmoothed_weight",
    "phase_weight",
    "kernel",
    "beta",
    "sigma",
    "shared_neighbors",
)
FIELD_OPTIONS = (*WALK_OPTIONS, "n_components", "n_frequencies")
DIFFUSION_OPTIONS = (*WALK_OPTIONS, "renormalize")
MAP_OPTIONS = tuple(field.name for field in fields(Settings))


def settings_for(preset: str, options: Mapping[str, Any], known: Sequence[str] = MAP_OPTIONS) -> Settings:
    """Fill in a preset, and override it with `options`."""
    if preset not in PRESETS:
        msg = f"`preset` must be one of {list(PRESETS)}, not {preset!r}."
        raise ValueError(msg)
    if unknown := sorted(set(options) - set(known)):
        msg = f"Unknown options {unknown}. This tool's options are {list(known)}."
        raise TypeError(msg)
    return Settings(**{**PRESETS[preset], **options})


def check_integer(name: str, value: Any, least: int, most: int = 10**9) -> None:
    """Refuse an argument that is not an integer from `least` to `most`."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        msg = f"`{name}` must be an integer of at least {least} and at most {most:,}, not {value!r}."
        raise ValueError(msg)
