"""The losses, each on one batch. `centers` are (b, c) map positions, and `steps` (b, j, c) lead to flow neighbours."""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

CLOSE = 0.25  # width of the Cauchy kernel; the map grows or shrinks around it as it needs
CLEARANCE = 0.3  # of a pair's target distance
SAME_STREAM = 0.1  # target distance up to which cells may coincide


def squared_distances(first: Tensor, second: Tensor, offset: float = 0) -> Tensor:
    """All squared distances between two sets of rows, plus `offset`, by one matrix product."""
    lengths = torch.linalg.vecdot(first, first)[:, None] + offset
    return torch.addmm(torch.linalg.vecdot(second, second), first, second.T, alpha=-2).add_(lengths)


def distances(first: Tensor, second: Tensor) -> Tensor:
    """All distances between two sets of rows, with a finite gradient at zero."""
    return (squared_distances(first, second).relu_() + 1e-6).sqrt_()


def raw_stress(drawn: Tensor, target: Tensor) -> Tensor:
    """Eq. 4, as a mean."""
    return mse_loss(drawn, target)


def relative_stress(drawn: Tensor, target: Tensor) -> Tensor:
    """Log of the stress at the best scale, with near pairs weighted up.

    The free scale leaves the map's size to the neighbour loss. The logarithm relaxes the pull where no flat map could
    keep the distances anyway, as with many separate clusters.
    """
    weights = (target + 0.05).rsqrt_()
    drawn, target = (drawn * weights).ravel(), (target * weights).ravel()
    return (1.005 - (drawn @ target).square() / ((drawn @ drawn) * (target @ target))).log()


def clearance_loss(drawn: Tensor, target: Tensor) -> Tensor:
    """Hinge on pairs that are drawn far closer than they are, as where one stream crosses another."""
    scale = drawn.detach().mean() / target.mean()
    least = CLEARANCE * scale * (target - SAME_STREAM).relu_() + 1e-6
    return 100 * (1 - drawn / least).relu().square().mean()


def cycle_loss(centers: Tensor, cycle: Tensor) -> Tensor:
    """Log of the Procrustes disparity between a ring and its members on the map.

    The rows of `cycle` (3, b) are the members' weights, which sum to one, and the weighted, standardised ring.
    """
    mean, covariance = (cycle @ centers).split([1, 2])
    variance = (cycle[0] @ (centers - mean).square()).sum() + 1e-4
    return (1.1 - torch.linalg.svdvals(covariance.nan_to_num()).sum().square() / variance).log()


def neighbor_loss(centers: Tensor, steps: Tensor, repulsion: float = 1) -> Tensor:
    """Cross-entropy between the walk's steps and a Cauchy kernel on the map, normalised over the batch."""
    attraction = (torch.linalg.vecdot(steps, steps) + CLOSE**2).log().mean()
    some, rest = centers.tensor_split(2)
    others = torch.cat([rest, rest + steps[len(some) :, 0]])
    return attraction + repulsion * squared_distances(some, others, CLOSE**2).reciprocal_().mean().log()


def continuity_loss(hops: Tensor) -> Tensor:
    """Unevenness of the hops (h, c) along shortest paths. A tear is one hop far longer than the rest."""
    lengths = hops.norm(dim=1)
    return lengths.square().mean() / (lengths.mean().square() + 1e-12) - 1


def plain_flow_loss(steps: Tensor, field: Tensor) -> Tensor:
    """Eq. 5, as a mean."""
    return mse_loss(steps, field[:, None].expand_as(steps)) * field.shape[1]


def contrastive_flow_loss(centers: Tensor, steps: Tensor, field: Tensor) -> Tensor:
    """Ask the flashlight kernel on the map to pick each centre's flow neighbours: the paper's alternative to Eq. 5.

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
    """Estimate the paper's Laplacian penalty on the batch's edges: v'Lv / v'v, summed over the field's coordinates."""
    roughness = (field_at_neighbors - field[:, None]).square().mean(dim=(0, 1))
    return (roughness / (field.square().mean(dim=0) + 1e-12)).sum()
