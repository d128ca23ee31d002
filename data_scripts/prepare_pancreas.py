"""Download the mouse pancreas data of Bastidas-Ponce et al. (2019) and estimate its RNA velocity with scVelo."""

import argparse
import sys
from pathlib import Path

import anndata as ad
import scvelo as scv

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from truth import scvelo_steady_state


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
        scvelo_steady_state(adata, args.n_top_genes)
        adata.write_h5ad(args.output, compression="gzip")
    except (KeyError, OSError, ValueError) as error:
        parser.error(f"Cannot prepare {args.source or 'the download (--source takes a local file)'}: {error}")
    print(f"{args.output}: {adata.n_obs} cells, {adata.n_vars} genes")


if __name__ == "__main__":
    main()
