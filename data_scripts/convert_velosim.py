"""Convert the output of the R package VeloSim to an h5ad file."""

import argparse
from pathlib import Path

from flowartist_sc import read_velosim


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder of tables or an .rds file")
    parser.add_argument("output", type=Path, help="the h5ad file to write")
    args = parser.parse_args()

    try:
        adata = read_velosim(args.source)
        args.output.parent.mkdir(parents=True, exist_ok=True)
        adata.write_h5ad(args.output, compression="gzip")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"{args.output}: {adata.n_obs} cells, {adata.n_vars} genes")


if __name__ == "__main__":
    main()
