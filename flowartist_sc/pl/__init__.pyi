from ._arrows import flowartist_arrows
from ._heatmap import coupled_heatmap
from ._loss import flowartist_loss
from ._stream import flowartist_stream

__all__ = ["coupled_heatmap", "flowartist_arrows", "flowartist_loss", "flowartist_stream"]
