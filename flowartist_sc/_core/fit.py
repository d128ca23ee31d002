"""The whole method: from a prepared dataset to a map, its field, and a model that takes new cells."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .anchors import Anchors, anchor_diffusion_map, anchor_edge_lengths, choose_anchors
from .arrays import divide, norm, rms, unit
from .bridges import find_bridges
from .cellflow import CellFlow, Evidence, pooled_arrows
from .course import Course, anchor_course, anchor_motion
from .cycles import Cycle
from .dataset import Prepared
from .diffusion import DiffusionMap
from .distances import DiffusionDistances, Distances, Geodesics, geodesics, spread_landmarks
from .drift import gather_evidence
from .hidden import hidden_share, turning_plane
from .kernel import Walk
from .model import Frame, Model
from .networks import Embedder, VectorField, new_embedder, new_field
from .optimizer import History
from .runtime import Runtime
from .settings import Settings
from .spaces import build_space
from .training import fit_field, train_together

SCALING_AXES = 8
START_SIZE = 3  # mean distance in the starting layout; from a smaller one the map would grow, and tangle
THIN = (0.1, 0.15)  # a trajectory that is thinner than these already lies along its flow
WELL_SHOWN = 0.1
CLEAR_FLOW = 0.2


@dataclass(frozen=True)
class Fit:
    """The cells' `flow`, the losses' `history`, the `walk` behind both, and the `model` if the map was learned."""

    flow: CellFlow
    history: History
    walk: Walk
    model: Model | None = None


def _gain(block: NDArray, weight: float, whitening: float = 0) -> NDArray:
    """Factors that give a block of xi's inputs a set size, and even out its columns by the power `whitening`."""
    spread = np.sqrt(np.einsum("nd,nd->d", block, block, dtype=np.float64) / len(block))
    gain = (spread + 0.02 * np.linalg.norm(spread) + 1e-300) ** -whitening
    return divide(2 * weight * gain, np.linalg.norm(spread * gain))


def _upright(layout: NDArray, arrows: NDArray, prepared: Prepared) -> NDArray:
    """Return the rotation that lays the long axis flat, with the net flow to the right and up.

    An axis without a clear net flow rises with the genes that change most along it. Those stay the same when the
    layout changes a little.
    """
    axes = np.linalg.eigh(np.cov(layout.T))[1][:, ::-1]
    turned = layout @ axes
    powers = np.vander(divide(turned[:, 0], turned[:, 0].std()), 6)
    turned[:, 1:] -= 0.8 * powers @ np.linalg.lstsq(powers, turned[:, 1:])[0]  # a bend can fall to either side
    slopes = prepared.reductions["positions"].loadings @ (prepared.space.parts["positions"].T @ turned)
    net_flow = divide(arrows.mean(axis=0) @ axes, rms(arrows))
    lean = np.where(np.abs(net_flow) > CLEAR_FLOW, net_flow, (slopes**3).sum(axis=0))
    return axes * np.where(lean < 0, -1, 1)


def _finished(
    psi: VectorField,
    layout: NDArray,
    evidence: Evidence,
    rng: np.random.Generator,
    run: Runtime,
) -> tuple[NDArray, History]:
    history = fit_field(psi, layout, pooled_arrows(layout, evidence.drift), rng, run)
    return psi.evaluate(layout, run), history


def _motion_and_bridges(
    prepared: Prepared, anchors: Anchors, settings: Settings, rng: np.random.Generator, run: Runtime
) -> tuple[NDArray, sp.csr_matrix]:
    """Return which anchors move, and the lengths of the edges between anchors, with bridges over gaps."""
    centroids, motion = anchors.centroids(prepared.space.points), np.zeros(len(anchors.cells))
    edges = anchor_edge_lengths(prepared.space.walk, anchors, centroids)
    if settings.time_weight or settings.ring_weight or settings.bridge_gaps:
        motion = anchor_motion(prepared, anchors, rng)
    if settings.bridge_gaps and motion.any():
        starts, ends = find_bridges(prepared, anchors, edges, motion, run).T
        edges += sp.csr_matrix((norm(centroids[starts] - centroids[ends]), (starts, ends)), edges.shape)
    return motion, edges


def _global_structure(
    prepared: Prepared, anchors: Anchors, settings: Settings, rng: np.random.Generator, run: Runtime
) -> tuple[DiffusionMap, Geodesics, Course]:
    """Compute the anchors' diffusion map, the distances that their flow asks for, and its cycles."""
    # A map must hold a cell near those behind it too, so it follows a gentler walk than the one that is exported.
    walk, (diffusion_rng, path_rng) = prepared.space.walk.tempered(settings.layout_beta_share), rng.spawn(2)
    size, renormalize = settings.n_eigenvectors, settings.renormalize
    diffusion, linked = run.both(
        lambda: anchor_diffusion_map(walk, anchors, size, diffusion_rng, renormalize=renormalize, tolerance=1e-2),
        lambda: _motion_and_bridges(prepared, anchors, settings, path_rng.spawn(1)[0], run),
        "diffusing",
    )
    motion, edges = linked
    centroids, basis = anchors.centroids(prepared.space.points), diffusion.eigenvectors
    paths, course = run.both(
        lambda: geodesics(edges, anchors, centroids, spread_landmarks(basis), path_rng),
        lambda: (
            anchor_course(prepared, anchors, edges, motion, basis)
            if motion.any()
            else Course(motion, 0, [], np.full(len(motion), -1))
        ),
        "following the flow",
    )
    width = float(np.interp(paths.thinness, THIN, [1, 0]))
    if stretch := settings.time_weight * width * course.share:
        paths = paths.stretched(course.time, stretch)
    return diffusion, paths, course if width else course._replace(cycles=[])


def _hidden_cycle(points: NDArray, hidden: NDArray, anchors: Anchors) -> Cycle:
    """Read the ring of a hidden cycle from the `points` that it stretched. Its width is noise, and is dropped."""
    plane = points[anchors.cells] @ np.linalg.lstsq(points, hidden)[0]
    cosine, sine = unit(np.linalg.svd(plane - plane.mean(axis=0), full_matrices=False)[0]).T
    return Cycle(cosine + 1j * sine, np.full(len(plane), rms(hidden) ** 2))


def _hidden_motion(prepared: Prepared, anchors: Anchors, paths: Geodesics, settings: Settings) -> NDArray | None:
    """Return the cells' coordinates (n, 2) in a plane of motion that a layout of the `paths` would not show well.

    Their root mean square is the share of the plane that would be hidden.
    """
    splicing = prepared.dataset.splicing
    plane = turning_plane(splicing.model) if splicing and settings.cycle_weight and paths.thinness < THIN[0] else None
    if plane is None:
        return None
    coordinates = prepared.space.parts["spliced"] @ plane
    share = hidden_share(coordinates[anchors.cells], paths.classical_scaling(settings.n_components))
    return coordinates * share / rms(coordinates) if share > WELL_SHOWN else None


def _start_embedder(
    points: NDArray, diffusion: DiffusionMap, paths: Geodesics, settings: Settings, rng: np.random.Generator
) -> tuple[Embedder, NDArray]:
    """Return xi, and the anchors' graph features that it reads after their points. With those it starts as the MDS."""
    gain, c = _gain(points, 1, whitening=0.5), settings.n_components
    if settings.graph_input:
        blocks = [
            diffusion.coordinates(time=4),
            START_SIZE * np.roll(paths.classical_scaling(SCALING_AXES), -c, axis=1),
        ]
        gain = np.concatenate([gain, _gain(blocks[0], 1.5), _gain(blocks[1], 1)])
    else:
        blocks = [np.zeros((len(paths.table), c))]
        gain = np.concatenate([gain, np.zeros(c)])
    return new_embedder(gain, c, rng), np.column_stack(blocks).astype(np.float32)


def fit_map(prepared: Prepared, settings: Settings, rng: np.random.Generator, run: Runtime) -> Fit:
    """Learn the map and its field together."""
    anchors = choose_anchors(prepared.space.points, rng, run)
    diffusion, paths, course = _global_structure(prepared, anchors, settings, rng, run)
    if (hidden := _hidden_motion(prepared, anchors, paths, settings)) is not None:
        stretched = settings.cycle_weight * hidden
        space = build_space(prepared.space.parts, prepared.dataset.connectivities, settings, rng, run, stretched)
        if settings.repulsion is None:  # the width of a stretched ring is noise, and needs no room
            settings = replace(settings, repulsion=settings.repulsion_for(len(hidden)) * (1 - 0.98 * rms(hidden)))
        prepared, anchors = replace(prepared, space=space), choose_anchors(space.points, rng, run)
        diffusion, paths, course = _global_structure(prepared, anchors, settings, rng, run)
        own = space.parts.get("unsmoothed", space.points)
        course.cycles.append(_hidden_cycle(own, hidden, anchors))
    space = replace(prepared.space, walk=prepared.space.walk.tempered(settings.layout_beta_share))
    distances: Distances = paths
    if settings.distances == "diffusion":
        coordinates = diffusion.coordinates()
        distances = DiffusionDistances(anchors.weights @ (coordinates / rms(coordinates - coordinates.mean(axis=0))))

    xi, graph_features = _start_embedder(space.points, diffusion, paths, settings, rng)
    xi, psi = xi.to(run.device), new_field(settings.n_components, settings.n_frequencies, rng).to(run.device)
    features = np.ascontiguousarray(np.column_stack([space.points, anchors.weights @ graph_features]))
    history = train_together(xi, psi, features, space.walk, distances, paths, course.cycles, settings, rng, run)

    placed = xi.evaluate(features, run)
    del features
    center = placed.mean(axis=0)
    radius = rms(placed - center) or 1.0
    field_scale = radius if settings.n_frequencies or settings.finish_field else 1.0
    evidence = gather_evidence(prepared, placed / field_scale, anchors, run)
    if settings.finish_field:
        arrows, field_history = _finished(psi, placed / field_scale, evidence, rng, run)
        history |= field_history
    else:
        arrows = psi.evaluate(placed / field_scale, run)

    rotation = _upright(placed - center, arrows, prepared)
    frame = Frame(center, rotation * Frame.RADIUS / radius, field_scale, divide(rotation, rms(arrows)))
    confidence = evidence.confidence(arrows)
    flow = CellFlow(frame.positions(placed), frame.arrows(arrows), confidence, evidence.transformed(rotation))
    flow = replace(flow, dead_ends=course.dead_ends[anchors.home])
    stored = {
        name: part[anchors.cells]
        for name, part in space.parts.items()
        if name not in ("flow", "speed", "spliced", "signature")
    }
    stored |= {"graph": graph_features, "dead_end": course.dead_ends, "confidence": anchors.centroids(confidence)}
    model = Model(prepared.reductions, space.transforms, stored, xi.arrays(), psi.arrays(), frame)
    return Fit(flow, history, prepared.space.walk, model)


def fit_field_on(
    layout: NDArray, prepared: Prepared, settings: Settings, rng: np.random.Generator, run: Runtime
) -> Fit:
    """Learn only the field, on a layout that is given."""
    centred = layout - layout.mean(axis=0)
    radius = rms(centred)
    evidence = gather_evidence(prepared, centred / radius, choose_anchors(prepared.space.points, rng, run), run)
    psi = new_field(layout.shape[1], settings.n_frequencies, rng).to(run.device)
    arrows, history = _finished(psi, centred / radius, evidence, rng, run)
    in_layout_units = divide(arrows, rms(arrows)) * radius / Frame.RADIUS
    return Fit(CellFlow(layout, in_layout_units, evidence.confidence(arrows), evidence), history, prepared.space.walk)
