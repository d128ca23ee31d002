"""What the map should keep, found on the anchors: diffusion, distances along the flow, and cycles."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import norm, rms, unit
from ..compute.runtime import Runtime
from ..flow.bridges import find_bridges
from ..flow.cells import CellGraph
from ..flow.course import Course, anchor_course, anchor_motion
from ..graph.anchors import Anchors, anchor_diffusion_map, anchor_edge_lengths
from ..graph.cycles import Cycle
from ..graph.diffusion import DiffusionMap
from ..graph.geodesics import Geodesics, geodesics, spread_landmarks
from ..graph.phase_space import PhaseSpace
from ..settings import Settings
from ..velocity.hidden import hidden_share, turning_plane

ELONGATED = (0.1, 0.15)  # a trajectory that is longer and thinner than these already lies along its flow
COMPACT = 0.05  # elongation under which a motion can hide
WELL_SHOWN = 0.1
SCALING_AXES = 8
START_SIZE = 3  # mean distance in the starting layout; from a smaller one the map would grow, and tangle


class Targets(NamedTuple):
    """The `anchors`, their `diffusion` map, the shortest `paths` between them, and the `course` of their flow."""

    anchors: Anchors
    diffusion: DiffusionMap
    paths: Geodesics
    course: Course

    def graph_features(self, settings: Settings) -> list[NDArray]:
        """Return what xi reads of the graph, for each anchor. The last columns are the layout that it starts from."""
        if not settings.graph_input:
            return [np.zeros((len(self.anchors.cells), settings.n_components))]
        scaling = START_SIZE * self.paths.classical_scaling(SCALING_AXES)
        return [self.diffusion.coordinates(time=4), np.roll(scaling, -settings.n_components, axis=1)]


def _motion_and_edges(
    cell_graph: CellGraph, anchors: Anchors, settings: Settings, rng: np.random.Generator, run: Runtime
) -> tuple[NDArray, sp.csr_matrix]:
    """Return which anchors move, and the lengths of the edges between anchors, with bridges over gaps."""
    centroids, motion = anchors.centroids(cell_graph.space.points), np.zeros(len(anchors.cells))
    edges = anchor_edge_lengths(cell_graph.walk, anchors, centroids)
    if settings.time_weight or settings.ring_weight or settings.bridge_gaps:
        motion = anchor_motion(cell_graph, anchors, rng)
    if settings.bridge_gaps and motion.any():
        starts, ends = find_bridges(cell_graph, anchors, edges, motion, run).T
        edges += sp.csr_matrix((norm(centroids[starts] - centroids[ends]), (starts, ends)), edges.shape)
    return motion, edges


def find_targets(cell_graph: CellGraph, settings: Settings, rng: np.random.Generator, run: Runtime) -> Targets:
    """Compute the diffusion map and the shortest paths, and stretch those along the time of cells that move."""
    anchors = cell_graph.anchors(rng, run)
    # A map must hold a cell near those behind it too, so it follows a gentler walk than the one that is exported.
    walk = cell_graph.walk.tempered(settings.layout_beta_share)
    diffusion_rng, motion_rng, path_rng = rng.spawn(3)
    size, renormalize = settings.n_eigenvectors, settings.renormalize
    diffusion, linked = run.both(
        lambda: anchor_diffusion_map(walk, anchors, size, diffusion_rng, renormalize=renormalize, tolerance=1e-2),
        lambda: _motion_and_edges(cell_graph, anchors, settings, motion_rng, run),
        "diffusing",
    )
    (motion, edges), basis = linked, diffusion.eigenvectors
    paths, course = run.both(
        lambda: geodesics(
            edges, anchors, anchors.centroids(cell_graph.space.points), spread_landmarks(basis), path_rng
        ),
        lambda: anchor_course(cell_graph, anchors, edges, motion, basis),
        "following the flow",
    )
    width = float(np.interp(paths.elongation, ELONGATED, [1, 0]))
    if stretch := settings.time_weight * width * course.share:
        paths = paths.stretched(course.time, stretch)
    return Targets(
        anchors,
        diffusion,
        paths,
        course._replace(cycles=[cycle.evened() for cycle in course.cycles if width or cycle.is_pure]),
    )


def hidden_motion(cell_graph: CellGraph, targets: Targets, settings: Settings) -> NDArray | None:
    """Return the cells' coordinates (n, 2) in a plane of motion that a layout of the `targets` would not show well.

    Their root mean square is the share of the plane that would be hidden.
    """
    splicing, paths = cell_graph.data.splicing, targets.paths
    if not (splicing and settings.cycle_weight and paths.elongation < COMPACT):
        return None
    if (plane := turning_plane(splicing.model)) is None:
        return None
    coordinates = cell_graph.spliced_positions @ plane
    share = hidden_share(coordinates[targets.anchors.cells], paths.classical_scaling(settings.n_components))
    return coordinates * share / rms(coordinates) if share > WELL_SHOWN else None


def hidden_cycle(space: PhaseSpace, hidden: NDArray, anchors: Anchors) -> Cycle:
    """Read the ring of the `hidden` motion from the cells' own counts. Its width is noise, and is dropped."""
    own = space.views["unsmoothed"].values if "unsmoothed" in space.views else space.points
    plane = own[anchors.cells] @ np.linalg.lstsq(own, hidden)[0]
    cosine, sine = unit(np.linalg.svd(plane - plane.mean(axis=0), full_matrices=False)[0]).T
    return Cycle(cosine + 1j * sine, np.full(len(plane), rms(hidden) ** 2))
