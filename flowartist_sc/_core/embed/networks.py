"""The point embedder xi and the vector field psi. Both are built from, and stored as, plain arrays."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ..compute.arrays import divide, rms
from ..compute.runtime import Runtime

Weights = Mapping[str, NDArray]
HIDDEN = (64, 64)


def random_layers(n_inputs: int, n_outputs: int, rng: np.random.Generator) -> dict[str, NDArray]:
    """Draw the starting weights of a perceptron."""
    return {
        f"{name}{depth}": rng.uniform(-1, 1, shape) / np.sqrt(fan_in)
        for depth, (fan_in, fan_out) in enumerate(pairwise((n_inputs, *HIDDEN, n_outputs)))
        for name, shape in (("weight", (fan_in, fan_out)), ("bias", fan_out))
    }


class Perceptron(nn.Module):
    """Linear layers with Leaky ReLU between them. Arrays other than weights and biases are constants."""

    def __init__(self, arrays: Weights) -> None:
        super().__init__()
        for name, array in arrays.items():
            tensor = torch.tensor(array, dtype=torch.float32)
            if name.startswith(("weight", "bias")):
                self.register_parameter(name, nn.Parameter(tensor))
            else:
                self.register_buffer(name, tensor)
        self.depth = sum(name.startswith("weight") for name in arrays)

    def through_layers(self, values: torch.Tensor, gain: torch.Tensor | None = None) -> torch.Tensor:
        """Map rows to rows. A `gain` on the inputs goes into the first weights, which are far fewer numbers."""
        for depth in range(self.depth):
            weight = getattr(self, f"weight{depth}")
            if depth:
                values = nn.functional.leaky_relu_(values)
            elif gain is not None:
                weight = weight * gain[:, None]
            values = torch.addmm(getattr(self, f"bias{depth}"), values, weight)
        return values

    def arrays(self) -> dict[str, NDArray]:
        """Return what the constructor needs to make this network again."""
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def evaluate(self, inputs: NDArray, run: Runtime) -> NDArray:
        """Apply to any number of rows, without gradients."""

        def apply(rows: slice) -> NDArray:
            with torch.no_grad():
                return self(run.tensor(inputs[rows])).cpu().numpy()

        return run.map_rows(apply, len(inputs), "placing cells", 4096).astype(np.float64)


class Embedder(Perceptron):
    """xi: a perceptron on rescaled features, added to the last features, which hold a starting layout."""

    gain: torch.Tensor

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Place cells on the map."""
        correction = self.through_layers(features, self.gain)
        return correction + features[:, -correction.shape[1] :]


class VectorField(Perceptron):
    """psi: a perceptron on sines and cosines of the position, which resolve small loops; with none, on the position."""

    frequencies: torch.Tensor

    def forward(self, positions: torch.Tensor) -> torch.Tensor:
        """Return the field at positions on a map of unit radius."""
        if not self.frequencies.numel():
            return self.through_layers(positions)
        phases = positions @ self.frequencies
        return self.through_layers(torch.cat([phases.sin(), phases.cos()], dim=1))


def new_embedder(blocks: Sequence[NDArray], n_components: int, rng: np.random.Generator) -> Embedder:
    """Start xi close to the starting layout, with gains that give each of the `blocks` of its inputs the same size."""
    gain = np.concatenate([divide(np.full(block.shape[1], 2.0), rms(block)) for block in blocks])
    layers = random_layers(len(gain), n_components, rng)
    layers[f"weight{len(HIDDEN)}"] *= 0.1
    return Embedder({**layers, "gain": gain})


def new_field(n_components: int, n_frequencies: int, rng: np.random.Generator) -> VectorField:
    """Start psi with random waves, from as long as the map to a small fraction of it."""
    frequencies = rng.normal(size=(n_components, n_frequencies)) * np.geomspace(1, 8, n_frequencies)
    layers = random_layers(2 * n_frequencies or n_components, n_components, rng)
    return VectorField({**layers, "frequencies": frequencies})
