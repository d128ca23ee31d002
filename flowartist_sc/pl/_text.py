"""Text that is shown as it is, whatever it holds."""

from collections.abc import Sequence
from typing import Any

from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # keywords for any call that makes a Text
SMALLEST_TEXT = 5


def small_text(share: float, scale: float = 1) -> float:
    """Return a `share` of `font.size` in points, less in a panel of this `scale`, but no smaller than print allows."""
    size = share * rcParams["font.size"]
    return max(size * scale, min(size, SMALLEST_TEXT))


def plain_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **keywords: Any) -> Legend:
    """Add a frameless legend in which `$` is not mathematics and a leading `_` hides nothing."""
    legend = ax.legend(handles, ["label"] * len(handles), frameon=False, **keywords)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **PLAIN)
    return legend
