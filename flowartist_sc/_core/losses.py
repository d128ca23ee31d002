"""The losses, each on one batch. `centers` are (b, c) map positions, and `steps` (b, j, c) lead to flow neighbours."""

import torch
from torch import Tensor

CLOSE = 1 / 3  # width of the Cauchy kernel; the map starts with a mean distance of one, and grows as it needs


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """All squared distances between two sets of rows, as one matrix product."""
    ones = first.new_ones(len(first), 1), second.new_ones(len(second), 1)
    left = torch.cat([first, first.square().sum(dim=1, keepdim=True), ones[0]], dim=1)
    right = torch.cat([-2 * second, ones[1], second.square().sum(dim=1, keepdim=True)], dim=1)
    return left @ right.T


def distances(first: Tensor, second: Tensor) -> Tensor:
    """All distances between two sets of rows, with a finite gradient at zero."""
    return (squared_distances(first, second).clamp(min=0) + 1e-6).sqrt()


def raw_stress(drawn: Tensor, target: Tensor) -> Tensor:
    """Eq. 4, as a mean."""
    return (drawn - target).square().mean()


def relative_stress(drawn: Tensor, target: Tensor) -> Tensor:
    """Log of the stress at the best scale, with near pairs weighted up.

    The free scale leaves the map's size to the neighbour loss. The logarithm relaxes the pull where no flat map could
    keep the distances anyway, as with many separate clusters.
    """
    weights = (target + 0.05).reciprocal()
    weighted = weights * drawn
    explained = (weighted * target).sum().square() / ((weighted * drawn).sum() * (weights * target.square()).sum())
    return (1.005 - explained).log()


def neighbor_loss(centers: Tensor, steps: Tensor) -> Tensor:
    """Cross-entropy between the walk's steps and a Cauchy kernel on the map, normalised over the batch."""
    attraction = (steps.square().sum(dim=2) + CLOSE**2).log().mean()
    half = len(centers) // 2
    others = torch.cat([centers[half:], centers[half:] + steps[half:, 0]])
    closeness = (squared_distances(centers[:half], others).clamp(min=0) + CLOSE**2).reciprocal()
    return attraction + closeness.mean().log()


def continuity_loss(hops: Tensor) -> Tensor:
    """Unevenness of the hops (h, c) along shortest paths. A tear in a trajectory is one hop far longer than the rest."""
    lengths = hops.norm(dim=1)
    return lengths.square().mean() / (lengths.mean().square() + 1e-12) - 1


def plain_flow_loss(steps: Tensor, field: Tensor) -> Tensor:
    """Eq. 5, as a mean."""
    return (steps - field[:, None]).square().sum(dim=2).mean()


def scaled_flow_loss(steps: Tensor, field: Tensor) -> Tensor:
    """Eq. 5 on steps of unit mean length, so that shrinking the map gains nothing."""
    return plain_flow_loss(steps / (steps.norm(dim=2).mean() + 1e-12), field)


def contrastive_flow_loss(centers: Tensor, steps: Tensor, field: Tensor) -> Tensor:
    """The paper's alternative to Eq. 5: the flashlight kernel on the map must pick each centre's flow neighbours.

    It chooses among the neighbours of all centres and their mirror images, which lie as near but upstream.
    """
    n_centers, n_steps, _ = steps.shape
    offered = torch.cat([centers[:, None] + steps, centers[:, None] - steps]).flatten(0, 1)
    offsets = (offered - centers[:, None]) / (steps.detach().norm(dim=2).mean() + 1e-12)
    lengths = (offsets.square().sum(dim=2) + 1e-6).sqrt()
    along = torch.einsum("bjc,bc->bj", offsets, field) / lengths
    log_probability = (along - lengths.square().log1p()).log_softmax(dim=1)  # the speed is the same across a row
    own = torch.arange(n_centers * n_steps, device=steps.device).view(n_centers, n_steps)
    return -log_probability.gather(1, own).mean()


def smoothness_loss(field: Tensor, field_at_neighbors: Tensor) -> Tensor:
    """The paper's Laplacian penalty: v'Lv / v'v summed over the field's coordinates, estimated on the batch's edges."""
    roughness = (field_at_neighbors - field[:, None]).square().mean(dim=(0, 1))
    return (roughness / (field.square().mean(dim=0) + 1e-12)).sum()
