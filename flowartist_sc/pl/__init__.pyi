from ._animation import flowartist_animation
from ._arrows import flowartist_arrows
from ._genes import flow_phase, flow_trends
from ._heatmap import coupled_heatmap
from ._interactive import flowartist_interactive
from ._loss import flowartist_loss
from ._stream import flowartist_stream
from ._transitions import flow_transitions

__all__ = [
    "coupled_heatmap",
    "flow_phase",
    "flow_transitions",
    "flow_trends",
    "flowartist_animation",
    "flowartist_arrows",
    "flowartist_interactive",
    "flowartist_loss",
    "flowartist_stream",
]
