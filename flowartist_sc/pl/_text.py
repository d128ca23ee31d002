"""Text that is shown as it is, whatever it holds."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # keywords for any call that makes a Text


def plain_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **keywords: Any) -> Legend:
    """Add a frameless legend in which `$` is not mathematics and a leading `_` hides nothing."""
    legend = ax.legend(handles, ["label"] * len(handles), frameon=False, **keywords)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **PLAIN)
    return legend
