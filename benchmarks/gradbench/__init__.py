"""Eleven problems that we did not choose, from GradBench (github.com/gradbench/gradbench).

GradBench is a suite that compares tools for automatic differentiation across languages. The
problems are its own. It has gmm, ba, ht and lstm from Microsoft's ADBench, det, llsq and ode from
Bradley Bell's cmpad, and particle and saddle from Pearlmutter and Siskind. The code here follows
their mathematical specifications, on seeded synthetic inputs. Each is written once in plain NumPy,
which reversediff gets as it stands, and in several forms for JAX.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.gradbench.ba import ba
from benchmarks.gradbench.det import det
from benchmarks.gradbench.gmm import gmm
from benchmarks.gradbench.ht import ht
from benchmarks.gradbench.kmeans import kmeans
from benchmarks.gradbench.llsq import llsq
from benchmarks.gradbench.lse import lse
from benchmarks.gradbench.lstm import lstm
from benchmarks.gradbench.ode import ode
from benchmarks.gradbench.particle import particle
from benchmarks.gradbench.problem import Problem
from benchmarks.gradbench.saddle import saddle


class Workload(NamedTuple):
    """A problem at one size, with the port and the XLA setting that were quickest for it."""

    build: Callable[..., Problem]
    sizes: dict[str, int]
    port: str
    setting: int

    def problem(self) -> Problem:
        return self.build(np.random.default_rng(0), **self.sizes)


# ba_medium and lstm_medium have the tuning of their small sizes.
WORKLOADS = {
    "gmm_small": Workload(gmm, {"d": 2, "k": 5}, "batched", 1),
    "gmm_medium": Workload(gmm, {"d": 20, "k": 25}, "one product", 0),
    "ba_small": Workload(ba, {"n": 49, "m": 7776, "p": 31843}, "reverse", 0),
    "ba_medium": Workload(ba, {"n": 161, "m": 48126, "p": 182072}, "reverse", 0),
    "lstm_small": Workload(lstm, {"depth": 2, "length": 1024}, "scan", 2),
    "lstm_medium": Workload(lstm, {"depth": 4, "length": 4096}, "scan", 2),
    "det_small": Workload(det, {"n": 5}, "traced", 0),
    "det_medium": Workload(det, {"n": 8}, "levels", 0),
    "kmeans_small": Workload(kmeans, {"k": 10, "n": 1000, "d": 8}, "nearest", 0),
    "kmeans_medium": Workload(kmeans, {"k": 100, "n": 10000, "d": 16}, "nearest", 0),
    "ht_small": Workload(ht, {"n": 192, "vertices": 544, "has_spots": False}, "blended", 2),
    "ht_medium": Workload(ht, {"n": 1600, "vertices": 10000, "has_spots": True}, "blended", 0),
    "llsq_small": Workload(llsq, {"n": 1024}, "horner", 0),
    "llsq_medium": Workload(llsq, {"n": 16392}, "horner", 0),
    "lse_small": Workload(lse, {"n": 2500}, "library", 0),
    "lse_medium": Workload(lse, {"n": 320000}, "held", 0),
    "ode_small": Workload(ode, {"n": 100, "steps": 100}, "padded recompute", 2),
    "ode_medium": Workload(ode, {"n": 1000, "steps": 500}, "joined recompute", 2),
    "particle": Workload(particle, {}, "reverse", 1),
    "saddle": Workload(saddle, {}, "reverse", 1),
}
