"""Particles that drift along the streamlines, in a seamless loop."""

import io
import subprocess
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack, cast

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from matplotlib.animation import FFMpegWriter
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from .._checks import check_integer, check_number
from .._core.compute.arrays import norm
from .._core.compute.runtime import require_memory
from .._files import written_atomically
from ._colors import Coloring
from ._dots import mark_scale
from ._figure import SavePath, checked_path
from ._lines import streamlines
from ._options import MapOptions, checked_options
from ._panels import INK, draw_panels, opacity
from ._scene import Scene, Subset, read_scene

FORMATS = ("gif", "mp4")
_DENSITY = 5
_PERIOD, _TAIL, _FADE = 0.05, 0.032, 0.012  # the way between particles, and lengths, in lengths of the view
_TAIL_PIECES = 6
_WIDTH_PIXELS = 900


class Gif(bytes):
    """The file's bytes, which a notebook shows."""

    def _repr_html_(self) -> str:
        return f'<img src="data:image/gif;base64,{b64encode(self).decode()}">'


class _Particles:
    """Evenly spaced particles on each line. After one period each has reached the place of the next."""

    def __init__(self, lines: list[NDArray], subset: Subset, scene: Scene) -> None:
        self.scene, period = scene, _PERIOD * scene.view_size
        ways = [np.append(0, norm(np.diff(line, axis=0)).cumsum()) for line in lines]
        starts = np.cumsum([0, *(way[-1] + 3 * period for way in ways)])  # all lines on one axis, with gaps
        self.way = np.concatenate([[-period], *(start + way for start, way in zip(starts, ways, strict=False))])
        self.points = np.vstack([np.zeros((1, 2)), *lines])
        self.opacity = np.concatenate([[0], *(np.minimum(way, way[-1] - way) for way in ways)]) / (
            _FADE * scene.view_size
        )
        if subset.tracer is not None:
            self.opacity = self.opacity.clip(0, 1) * opacity(
                subset.tracer.field(self.points).confidence, subset.tracer.min_confidence
            )
        self.heads = np.concatenate(
            [
                [],
                *(
                    np.arange(start - period * (1 + index * 0.618 % 1), start + way[-1] + period, period)
                    for index, (start, way) in enumerate(zip(starts, ways, strict=False))
                ),
            ]
        )

    def move(self, artist: LineCollection, phase: float, scale: float, color: ColorType) -> None:
        """Lay each particle's tail behind where it is at this `phase`, from 0 to 1."""
        along = np.linspace(0, 1, _TAIL_PIECES + 1)
        way = self.heads[:, None] + self.scene.view_size * (_PERIOD * phase - _TAIL * (1 - along))
        points = self.scene.frame.to_map(np.stack([np.interp(way, self.way, axis) for axis in self.points.T], axis=-1))
        seen = np.interp(way, self.way, self.opacity)
        alpha = np.minimum(seen[:, 1:], seen[:, :-1]) * along[1:]
        shown = alpha > 0.02
        artist.set_segments(list(np.stack([points[:, :-1], points[:, 1:]], axis=2)[shown]))
        artist.set(color=np.column_stack([np.tile(to_rgb(color), (shown.sum(), 1)), alpha[shown]]))
        artist.set_linewidth(np.broadcast_to(scale * (0.3 + 1.1 * along[1:]), alpha.shape)[shown].tolist() or 0)


def _as_gif(frames: list[NDArray], fps: float) -> bytes:
    """Use one palette, so that the cells do not flicker and only the particles need be stored anew."""
    palette = Image.fromarray(frames[0]).quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=1)
    first, *rest = (Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(buffer := io.BytesIO(), "gif", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return buffer.getvalue()


def _write_mp4(frames: list[NDArray], fps: float, path: Path) -> None:
    height, width, _ = frames[0].shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    target = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2:color=white -pix_fmt yuv420p -loglevel error"
    subprocess.run(
        [FFMpegWriter.bin_path(), *source.split(), *target.split(), path], input=np.array(frames).tobytes(), check=True
    )


def flowartist_animation(
    adata: AnnData,
    *,
    basis: str = "flowartist",
    color: str | Sequence[str] | ArrayLike | None = None,
    split_by: str | None = None,
    save: SavePath = None,
    n_frames: int = 30,
    fps: float = 25,
    **keywords: Unpack[MapOptions],
) -> Gif | None:
    """Let particles drift over the cells, wherever the stream plot would draw a line.

    All move at one pace: they show direction, not speed.

    Parameters
    ----------
    adata, basis, color, split_by
        As in `flowartist_stream`.
    save
        The file to write: a ".gif", or an ".mp4", which needs ffmpeg.
    n_frames, fps
        Frames in the loop, and in a second.
    **keywords
        Those of `flowartist_stream` for the cells, text and field. `density` is 5, and `dpi` makes it 900 pixels wide.

    Returns
    -------
    Without `save`, the bytes of a GIF, which a notebook shows.
    """
    options, path = {"density": _DENSITY, **checked_options(keywords, MapOptions)}, checked_path(save, FORMATS)
    check_integer("n_frames", n_frames, 2, 500)
    check_number("fps", fps, 1, 50)
    if (is_video := path is not None and path.suffix.lower() == ".mp4") and not FFMpegWriter.isAvailable():
        msg = "An MP4 needs the program ffmpeg. Install it, or save a GIF."
        raise FileNotFoundError(msg)
    scene, moving = read_scene(adata, basis=basis, color=color, split_by=split_by, options=options, max_dims=2), []
    particles = {subset: _Particles(streamlines(subset, scene, options), subset, scene) for subset in scene.subsets}

    def draw_flow(ax: Axes, coloring: Coloring, subset: Subset) -> None:
        artist = LineCollection([], animated=True, capstyle="butt")
        ax.add_collection(artist, autolim=False)
        moving.append((artist, particles[subset], mark_scale(ax, scene)))

    figure = cast(
        Figure,
        draw_panels(adata, scene, draw_flow, options={**options, "return_fig": True}, ax=None, save=None, show=False),
    )
    plt.close(figure)
    canvas, frames = FigureCanvasAgg(figure), []
    figure.set_dpi(options.get("dpi", _WIDTH_PIXELS / figure.get_figwidth()))
    require_memory(
        8 * n_frames * figure.bbox.width * figure.bbox.height, f"{n_frames} frames", "Lower `dpi` or `n_frames`."
    )
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for phase in np.arange(n_frames) / n_frames:
        canvas.restore_region(background)
        for artist, each, scale in moving:
            each.move(artist, phase, scale, options.get("arrow_color", INK))
            figure.draw_artist(artist)
        frames.append(np.asarray(canvas.buffer_rgba())[..., :3].copy())

    if path is None:
        return Gif(_as_gif(frames, fps))
    with written_atomically(path) as temporary:
        _write_mp4(frames, fps, temporary) if is_video else temporary.write_bytes(_as_gif(frames, fps))
    return None
