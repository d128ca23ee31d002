"""Write the toy shapes and the three VeloSim simulations as h5ad files."""

import argparse
from functools import partial
from pathlib import Path

from flowartist_sc import datasets

SHAPES = ["circle", "branch", "spiral", "double_helix", "swiss_roll"]
SIMULATIONS = {f"velosim_{kind}": partial(datasets.velosim, kind) for kind in ("tree", "cycle", "cycle_tree")}
MAKERS = {name: getattr(datasets, name) for name in SHAPES} | SIMULATIONS


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write NAME.h5ad")
    parser.add_argument("--only", nargs="+", choices=MAKERS, default=list(MAKERS), help="the sets to write")
    parser.add_argument("--n-obs", type=int, help="cells per set (default: 1000 for shapes, 2000 for VeloSim)")
    parser.add_argument("--noise", type=float, help="s.d. of the noise on the shapes' positions (default: 0.05)")
    parser.add_argument("--n-vars", type=int, help="genes per simulation (default: 500)")
    parser.add_argument("--capture-rate", type=float, help="share of molecules counted (default: 0.2)")
    parser.add_argument("--seed", type=int, default=0, dest="random_state")
    args = parser.parse_args()

    try:
        args.folder.mkdir(parents=True, exist_ok=True)
        for name in args.only:
            keys = ["n_obs", "random_state", *(["noise"] if name in SHAPES else ["n_vars", "capture_rate"])]
            options = {key: getattr(args, key) for key in keys if getattr(args, key) is not None}
            output = args.folder / f"{name}.h5ad"
            MAKERS[name](**options).write_h5ad(output, compression="gzip")
            print(output)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
