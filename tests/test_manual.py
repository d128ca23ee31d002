"""Run the manual's examples, page by page, on simulated cells that go by the pancreas's names."""

import re
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
import scvelo as scv

import flowartist_sc as fa

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"(?<!not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if EXAMPLE.search(page.read_text())
]
CLUSTERS = ["Ductal", "Ngn3 low EP", "Ngn3 high EP", "Pre-endocrine", "Alpha", "Beta", "Delta", "Epsilon"]


@pytest.fixture(scope="module")
def cells():
    adata = fa.datasets.velosim("cycle_tree", n_obs=700, n_vars=150, capture_rate=0.8)
    adata.obs["clusters"] = adata.obs["branch"].cat.rename_categories(CLUSTERS)
    adata.obs["sample"] = np.arange(adata.n_obs) % 8
    adata.obs["genotype"] = np.where(adata.obs["sample"] < 4, "wild type", "mutant")
    adata.obs["day"] = np.where(adata.obs["sample"] % 2, "E14", "E15")
    fa.tl.velocity(adata)
    names = dict(
        zip(
            adata.var_names[adata.var["velocity_genes"]][1::16],
            ["Neurog3", "Ins2", "Gcg", "Sst", "Ghrl", "Cpe"],
            strict=False,
        )
    )
    adata.var_names = [names.get(gene, gene) for gene in adata.var_names]
    adata.layers["dynamical"] = adata.layers["velocity"]
    fa.tl.flowartist(adata)
    adata.obsm["X_umap"] = adata.obsm["X_flowartist"][:, ::-1].copy()
    return adata


@pytest.mark.filterwarnings("ignore:Found no velocities", "ignore:FigureCanvasAgg")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, cells, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"anndata": anndata, "np": np, "plt": plt, "sc": sc, "scv": scv, "fa": fa}
    names |= {"adata": cells.copy(), "reference": cells[::2].copy(), "query": cells[1::2].copy()}
    with anndata.settings.override(allow_write_nullable_strings=True):
        for example in EXAMPLE.findall(page.read_text()):
            exec(example, names)
            plt.close("all")
