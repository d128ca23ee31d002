"""The toy shapes of the FlowArtist paper: points in three dimensions that move at unit speed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from .._checks import RandomState, check_integer, check_number, make_generator
from ._common import assemble


def circle(
    n_obs: int = 1000, *, noise: float = 0.05, velocity_noise: float = 0, random_state: RandomState = 0
) -> AnnData:
    """Sample a circle of radius 1 that flows anticlockwise; time is the angle, from 0 to 2π.

    Parameters
    ----------
    n_obs
        Number of points.
    noise
        Standard deviation of the Gaussian noise on each coordinate of the positions.
    velocity_noise
        The same for the velocities, whose true length is 1.
    random_state
        Seed or generator; `None` gives new points at every call.

    Returns
    -------
    Positions in `X` and `layers["Ms"]`, velocities in `layers["velocity"]`, the true time in `obs["pseudotime"]`,
    and in `obs["branch"]` the one label `"circle"`.
    """
    return _sample(_trace_circle, n_obs, noise, velocity_noise, random_state)


def branch(
    n_obs: int = 1000, *, noise: float = 0.05, velocity_noise: float = 0, random_state: RandomState = 0
) -> AnnData:
    """Sample a trunk that flows into two arms, 80° apart; each of the three parts is 2 long.

    Parameters
    ----------
    n_obs
        Number of points.
    noise
        Standard deviation of the Gaussian noise on each coordinate of the positions.
    velocity_noise
        The same for the velocities, whose true length is 1.
    random_state
        Seed or generator; `None` gives new points at every call.

    Returns
    -------
    Positions in `X` and `layers["Ms"]`, velocities in `layers["velocity"]`, the true time in `obs["pseudotime"]`,
    and in `obs["branch"]` `"trunk"`, `"left"` or `"right"`.
    """
    return _sample(_trace_branch, n_obs, noise, velocity_noise, random_state)


def spiral(
    n_obs: int = 1000, *, noise: float = 0.05, velocity_noise: float = 0, random_state: RandomState = 0
) -> AnnData:
    """Sample a flat spiral that flows outward for two turns, from radius 0.5 to 2.5.

    Parameters
    ----------
    n_obs
        Number of points.
    noise
        Standard deviation of the Gaussian noise on each coordinate of the positions.
    velocity_noise
        The same for the velocities, whose true length is 1.
    random_state
        Seed or generator; `None` gives new points at every call.

    Returns
    -------
    Positions in `X` and `layers["Ms"]`, velocities in `layers["velocity"]`, the true time in `obs["pseudotime"]`,
    and in `obs["branch"]` the one label `"spiral"`.
    """
    return _sample(_trace_spiral, n_obs, noise, velocity_noise, random_state)


def double_helix(
    n_obs: int = 1000, *, noise: float = 0.05, velocity_noise: float = 0, random_state: RandomState = 0
) -> AnnData:
    """Sample two intertwined strands that flow in opposite directions.

    Each has radius 1 and two turns, and its height equals its angle. The paper's Fig. 4 uses `noise` 0.25, 0.5 and
    0.75, at which position alone tells the strands apart less and less.

    Parameters
    ----------
    n_obs
        Number of points.
    noise
        Standard deviation of the Gaussian noise on each coordinate of the positions.
    velocity_noise
        The same for the velocities, whose true length is 1.
    random_state
        Seed or generator; `None` gives new points at every call.

    Returns
    -------
    Positions in `X` and `layers["Ms"]`, velocities in `layers["velocity"]`, the true time in `obs["pseudotime"]`,
    and in `obs["branch"]` the strand, `"up"` or `"down"`.
    """
    return _sample(_trace_double_helix, n_obs, noise, velocity_noise, random_state)


def swiss_roll(
    n_obs: int = 1000, *, noise: float = 0.05, velocity_noise: float = 0, random_state: RandomState = 0
) -> AnnData:
    """Sample a rolled sheet, 3 wide, that flows outward for one and a half turns, from radius 0.5 to 2.

    Parameters
    ----------
    n_obs
        Number of points.
    noise
        Standard deviation of the Gaussian noise on each coordinate of the positions.
    velocity_noise
        The same for the velocities, whose true length is 1.
    random_state
        Seed or generator; `None` gives new points at every call.

    Returns
    -------
    Positions in `X` and `layers["Ms"]`, velocities in `layers["velocity"]`, the true time in `obs["pseudotime"]`,
    and in `obs["branch"]` the one label `"roll"`.
    """
    return _sample(_trace_swiss_roll, n_obs, noise, velocity_noise, random_state)


class _Flow(NamedTuple):
    """Noiseless points; `velocity` is the derivative of `position` with respect to `time`."""

    position: NDArray
    velocity: NDArray
    time: NDArray
    label: NDArray


def _sample(
    trace: Callable[[int, np.random.Generator], _Flow],
    n_obs: int,
    noise: float,
    velocity_noise: float,
    random_state: RandomState,
) -> AnnData:
    check_integer("n_obs", n_obs, low=1)
    check_number("noise", noise, low=0)
    check_number("velocity_noise", velocity_noise, low=0)
    rng = make_generator(random_state)
    # Noise is drawn last, so one seed gives the same underlying points at every noise level.
    flow = trace(n_obs, rng)
    layers = {"Ms": rng.normal(flow.position, noise), "velocity": rng.normal(flow.velocity, velocity_noise)}
    return assemble(layers, x_layer="Ms", pseudotime=flow.time, branch=flow.label)


def _in_space(plane: NDArray, height: NDArray | float = 0) -> NDArray:
    """Turn the complex numbers x + iy, which keep the formulas for turning short, into rows (x, y, height)."""
    return np.column_stack(np.broadcast_arrays(plane.real, plane.imag, height))


def _trace_circle(n_obs: int, rng: np.random.Generator) -> _Flow:
    angle = rng.uniform(0, 2 * np.pi, n_obs)
    position = np.exp(1j * angle)
    return _Flow(_in_space(position), _in_space(1j * position), angle, np.full(n_obs, "circle"))


def _trace_branch(n_obs: int, rng: np.random.Generator) -> _Flow:
    length, part = 2, np.arange(n_obs) % 3
    time = rng.uniform(0, length, n_obs) + length * (part > 0)
    heading = np.exp(1j * np.radians([0, 40, -40]))[part]
    label = np.array(["trunk", "left", "right"])[part]
    return _Flow(_in_space((time - length) * heading), _in_space(heading), time, label)


def _trace_spiral(n_obs: int, rng: np.random.Generator, *, turns: float = 2) -> _Flow:
    # Radius = angle / 2π. Its arc length has no closed inverse, so even sampling goes through a table.
    angles = 2 * np.pi * np.linspace(0.5, 0.5 + turns, 10_000)
    arc = (angles * np.hypot(1, angles) + np.arcsinh(angles)) / (4 * np.pi)
    time = rng.uniform(0, arc[-1] - arc[0], n_obs)
    angle = np.interp(time, arc - arc[0], angles)
    outward = np.exp(1j * angle)
    heading = outward * (1 + 1j * angle) / np.hypot(1, angle)
    return _Flow(_in_space(outward * angle / (2 * np.pi)), _in_space(heading), time, np.full(n_obs, "spiral"))


def _trace_double_helix(n_obs: int, rng: np.random.Generator) -> _Flow:
    top, rises = 4 * np.pi, np.arange(n_obs) % 2 == 0
    height, sign = rng.uniform(0, top, n_obs), np.where(rises, 1, -1)
    around = sign * np.exp(1j * height)  # the second strand is half a turn from the first
    velocity = _in_space(1j * around, 1) * sign[:, None] / np.sqrt(2)
    time = np.sqrt(2) * np.where(rises, height, top - height)
    return _Flow(_in_space(around, height), velocity, time, np.where(rises, "up", "down"))


def _trace_swiss_roll(n_obs: int, rng: np.random.Generator) -> _Flow:
    section = _trace_spiral(n_obs, rng, turns=1.5)
    section.position[:, 2] = rng.uniform(0, 3, n_obs)
    return section._replace(label=np.full(n_obs, "roll"))
