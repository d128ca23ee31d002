"""Time what depends on the process: a first call beside scVelo's, and a fit while another holds a core.

    python benchmarks/process.py CELLS.h5ad

The file needs scVelo's velocities and scanpy's neighbours, as data_scripts/prepare_pancreas.py writes them.
"""

import argparse
import subprocess
import sys
from statistics import median

N_ROUNDS = 5
READ = "import sys, anndata; adata = anndata.read_h5ad(sys.argv[1])"
OURS = "import flowartist_sc as fa; fa.tl.flowartist(adata)"
PEER = (
    "import scanpy as sc, scvelo as scv; sc.tl.umap(adata); "
    "scv.tl.velocity_graph(adata, n_jobs=1, show_progress_bar=False); scv.tl.velocity_embedding(adata, basis='umap')"
)


def seconds(setup: str, timed: str, path: str) -> float:
    """Run both in a new process, and return the time of the second."""
    script = f"{setup}\nimport time; start = time.perf_counter()\n{timed}\nprint(time.perf_counter() - start)"
    done = subprocess.run([sys.executable, "-c", script, path], check=True, capture_output=True, text=True)
    return float(done.stdout.split()[-1])


def main() -> None:
    """Print the measurements, each the median of several processes."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path")
    path = parser.parse_args().path

    def medians(*scripts: tuple[str, str]) -> list[float]:
        rounds = [[seconds(*script, path) for script in scripts] for _ in range(N_ROUNDS)]
        return [median(times) for times in zip(*rounds, strict=True)]

    ours, peer, floor = medians(*(("", f"{READ}\n{call}") for call in (OURS, PEER, "import torch")))
    print(f"first call, imports included: ours {ours:.1f} s, scVelo {peer:.1f} s, {peer / ours:.1f}x")
    print(f"reading the file and importing torch alone: {floor:.1f} s")
    [idle] = medians((f"{READ}\n{OURS}", OURS))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            [busy] = medians((f"{READ}\n{OURS}", OURS))
        finally:
            rival.kill()
    print(f"with a core held: {busy:.1f} s against {idle:.1f} s, {busy / idle:.1f}x")


if __name__ == "__main__":
    main()
