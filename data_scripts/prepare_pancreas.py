"""Download the mouse pancreas data of Bastidas-Ponce et al. (2019) and estimate its RNA velocity with scVelo."""

import argparse
from pathlib import Path

import anndata as ad
import scanpy as sc
import scvelo as scv


def estimate_velocity(adata: ad.AnnData, *, n_top_genes: int) -> None:
    """Add moments and velocities to raw counts, avoiding the steps that fail in scVelo 0.3.4."""
    if missing := [key for key in ("spliced", "unspliced") if key not in adata.layers]:
        msg = f"The data has no layer {' or '.join(missing)}."
        raise ValueError(msg)
    adata.X = adata.layers["spliced"].astype("float32")
    scv.pp.filter_and_normalize(adata, min_shared_counts=20)  # it no longer takes logarithms or selects genes
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=min(n_top_genes, adata.n_vars), subset=True)
    sc.pp.pca(adata, n_comps=30)
    sc.pp.neighbors(adata, n_neighbors=30, transformer="sklearn")  # the default fails with pynndescent 0.8
    scv.pp.moments(adata, n_neighbors=None, n_pcs=None)
    scv.tl.velocity(adata, mode="deterministic")  # the default, stochastic mode fails in its least-squares fit


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the h5ad file to write; the download is kept beside it")
    parser.add_argument("--source", type=Path, help="an h5ad file of raw counts to use instead of the download")
    parser.add_argument("--n-top-genes", type=int, default=2000, help="variable genes to keep (default: 2000)")
    args = parser.parse_args()
    if args.source and args.source.resolve() == args.output.resolve():
        parser.error("The output would overwrite the raw counts.")

    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        download = args.output.with_name(f"{args.output.stem}_raw.h5ad")
        adata = ad.read_h5ad(args.source) if args.source else scv.datasets.pancreas(download)
        estimate_velocity(adata, n_top_genes=args.n_top_genes)
        adata.write_h5ad(args.output, compression="gzip")
    except (OSError, ValueError) as error:
        parser.error(f"Cannot prepare {args.source or 'the download (--source takes a local file)'}: {error}")
    print(f"{args.output}: {adata.n_obs} cells, {adata.n_vars} genes")


if __name__ == "__main__":
    main()
