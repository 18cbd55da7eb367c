"""Draw the chart of the performance page, and print its table, from `measure --json FILE`.

python -m benchmarks.yardstick.chart FILE docs/performance.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

PEER_NAMES = {"jax": "JAX", "casadi": "CasADi", "casadi_jit": "CasADi JIT", "torch": "PyTorch"}


def draw(results: dict, path: str) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 4.6), layout="constrained")
    rows = np.arange(len(results))
    for shift, contender, label in ((-0.2, "compiled", "reversediff"), (0.2, "by_hand", "by hand")):
        ratios = [r["us"][contender] / r["us"][r["best_peer"]] for r in results.values()]
        axes.barh(rows + shift, ratios, 0.4, label=label)
    axes.axvline(1, color="black", linewidth=1, label="best peer")
    axes.set_yticks(rows, list(results))
    axes.invert_yaxis()
    axes.set_xlabel("time for a value and gradient, relative to the best peer")
    axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None})


def figure(microseconds: float) -> str:
    return f"{microseconds:,.{2 if microseconds < 10 else 0}f}"


def print_table(results: dict) -> None:
    print("| Workload | Compiled | Best peer | Ratio | By hand | Uncompiled | autograd |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for name, result in results.items():
        us, peer = result["us"], result["best_peer"]
        best = f"{figure(us[peer])} ({PEER_NAMES.get(peer, peer)})"
        others = [figure(us[contender]) for contender in ("by_hand", "tape", "autograd")]
        ratio = f"{us['compiled'] / us[peer]:.2f}"
        print("|", " | ".join([name, figure(us["compiled"]), best, ratio, *others]), "|")


if __name__ == "__main__":
    measured = json.loads(Path(sys.argv[1]).read_text())
    draw(measured, sys.argv[2])
    print_table(measured)
