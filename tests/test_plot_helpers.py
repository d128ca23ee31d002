"""Small objects with known arrows, and ways to read a figure back, for the plot tests."""

import anndata as ad
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import flowartist_sc as fa

mpl.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def band(n=400):
    """Cells that flow to the right along a band 10 long and 1 wide, with arrows that another tool could have made."""
    positions = np.random.default_rng(0).uniform(size=(n, 2)) * [10, 1]
    x, y = positions.T
    obs = pd.DataFrame({"stage": pd.Categorical(np.where(x < 5, "early", "late")), "x": x}, index=map(str, range(n)))
    adata = ad.AnnData(positions.copy(), obs=obs, var=pd.DataFrame(index=["along", "across"]))
    adata.layers["reversed"] = -positions
    adata.obsm["X_map"], adata.obsm["velocity_map"] = positions, np.c_[1 + x, 0 * y]
    return adata


def still_band(n=400):
    """The same without flow, which is quicker to draw."""
    adata = band(n)
    adata.obsm["velocity_map"] *= 0
    return adata


def stream(adata, **options):
    basis = "map" if "X_map" in adata.obsm else "flowartist"
    return fa.pl.flowartist_stream(adata, **{"basis": basis, "show": False} | options)


def part(ax, gid):
    (artist,) = [artist for artist in ax.get_children() if artist.get_gid() == gid]
    return artist


def lines(ax):
    return part(ax, "streamlines").get_segments()


def line_steps(ax):
    """The start and the displacement of every drawn step."""
    pieces = lines(ax) or [np.empty((0, 2))]
    return np.vstack([piece[:-1] for piece in pieces]), np.vstack([np.diff(piece, axis=0) for piece in pieces])


def line_length(ax):
    """In units of the view's longest side."""
    return np.linalg.norm(line_steps(ax)[1], axis=1).sum() / max(np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim()))


def dots(ax):
    """Positions and RGB colours, from left to right."""
    cells = part(ax, "cells")
    positions = np.asarray(cells.get_offsets())
    order = np.argsort(positions[:, 0])
    return positions[order], cells.get_facecolors()[order, :3]


def texts(ax):
    return [text.get_text() for text in ax.findobj(Text) if text.get_text()]
