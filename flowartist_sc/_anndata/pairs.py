"""Where an object keeps its spliced and unspliced counts, or their averages."""

from typing import NamedTuple

from anndata import AnnData

from .._core.velocity.inputs import Neighborhood, SplicingLayers
from . import layers
from .layers import Place

MOMENTS = (("Ms", "Mu"), ("M_s", "M_u"))
LABELLED_MOMENTS = (("M_t", "M_n"),)


class Pair(NamedTuple):
    """Where the counts are: the matrices that add up to the `spliced`, and the `unspliced`, perhaps `smoothed`."""

    spliced: list[Place]
    unspliced: Place
    smoothed: bool = False

    def __str__(self) -> str:
        return f"{' + '.join(map(str, self.spliced))} and {self.unspliced}"

    def read(self, adata: AnnData) -> SplicingLayers:
        """Return the matrices as they are stored."""
        raw = [layers.find_unsmoothed(adata, place) for place in (self.spliced[0], self.unspliced)]
        return SplicingLayers(
            [place.read(adata) for place in self.spliced],
            self.unspliced.read(adata),
            (" + ".join(map(str, self.spliced)), str(self.unspliced)),
            self.smoothed,
            (raw[0] and raw[0].read(adata), raw[1] and raw[1].read(adata)),
        )

    @property
    def places(self) -> dict[str, Place]:
        """Each matrix by its role."""
        return {**dict(zip(("spliced", "ambiguous"), self.spliced, strict=False)), "unspliced": self.unspliced}


def find_moments(adata: AnnData, names: tuple[tuple[str, str], ...] = MOMENTS) -> Pair | None:
    """Find scVelo's or dynamo's averages."""
    for spliced, unspliced in names:
        if spliced in adata.layers and unspliced in adata.layers:
            return Pair([Place("layers", spliced)], Place("layers", unspliced), smoothed=True)
    return None


def find_counts(adata: AnnData) -> Pair | None:
    """Find velocyto's, kb-python's or alevin-fry's counts."""
    spliced, unspliced = layers.find(adata, "spliced", "mature", "X"), layers.find(adata, "unspliced", "nascent")
    if spliced is None or unspliced is None:
        return None
    ambiguous = layers.find(adata, "ambiguous") if spliced.key == "mature" else None
    return Pair([spliced, *filter(None, [ambiguous])], unspliced)


def find_pair(adata: AnnData, near: Neighborhood) -> Pair:
    """Find the counts to estimate from. Averages that the object has come first, unless the user chooses neighbours."""
    splicing = [find_moments(adata), find_counts(adata)]
    labelled = [find_moments(adata, LABELLED_MOMENTS), find_labelled(adata)]
    for pair in [*splicing[::-1], *labelled[::-1]] if near.is_chosen else [*splicing, *labelled]:
        if pair:
            return pair
    msg = (
        f"No velocities, and no spliced and unspliced counts to estimate them from ({layers.inventory(adata)}). "
        "Add the layers 'spliced' and 'unspliced', or 'total' and 'new', or name your velocities with `vkey`."
    )
    raise KeyError(msg)


def find_labelled(adata: AnnData) -> Pair | None:
    """Find metabolically labelled counts: new RNA leads the total as unspliced leads spliced."""
    total, new = layers.find(adata, "total"), layers.find(adata, "new")
    return Pair([total], new) if total and new else None
