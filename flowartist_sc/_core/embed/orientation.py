"""Turn the map upright, the same way from every seed."""

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import divide, rms

CLEAR_FLOW = 0.2
BEND_DEGREE, BEND_SHARE = 5, 0.8


def upright(layout: NDArray, arrows: NDArray, expression: NDArray, loadings: NDArray) -> NDArray:
    """Return the rotation that lays the long axis of a centred `layout` flat, with the net flow to the right and up.

    An axis without a clear net flow rises with the genes that change most along it, given the cells' `expression` in
    components with these `loadings`. The map's bend is mostly left out, since it can fall to either side.
    """
    axes = np.linalg.eigh(np.cov(layout.T))[1][:, ::-1]
    turned = layout @ axes
    powers = np.vander(divide(turned[:, 0], turned[:, 0].std()), BEND_DEGREE + 1)
    turned[:, 1:] -= BEND_SHARE * powers @ np.linalg.lstsq(powers, turned[:, 1:])[0]
    slopes = loadings @ (expression.T @ turned)
    net_flow = divide(arrows.mean(axis=0) @ axes, rms(arrows))
    lean = np.where(np.abs(net_flow) > CLEAR_FLOW, net_flow, (slopes**3).sum(axis=0))
    return axes * np.where(lean < 0, -1, 1)
