"""Check random programs by the thousand: `python -m tests.differential.long_run FOLDER COUNT`.

With `deciding` as a third argument, they are those with branches and loops of every kind.
With `exported`, both sorts are exported to C and run under the sanitisers.
FOLDER/log gets a line for each seed, and a later run takes up the seeds that it lacks. A program
that disagrees is kept as FOLDER/SEED.txt. Delete its line to have it checked again.
"""

import sys
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import pytest

from tests.differential.checks import (
    Inconclusive,
    check,
    check_decisions,
    check_higher_order,
    compile_as_if_large,
    keep_nan_safe,
    prefer_regions,
)
from tests.differential.deciding import deciding_program
from tests.differential.programs import large_program, random_program
from tests.portable.checks import check_elsewhere, in_c
from tests.support import EXECUTORS


def of_arrays(seed, monkeypatch):
    """A tenth are taken to second order, a fifth are compiled as if large, a third are regions."""
    if seed % 10 in (6, 7):
        compile_as_if_large(monkeypatch, threads_above=1e9 if seed // 20 % 2 else 0)
    if seed % 3 == 0:
        prefer_regions(monkeypatch)
    program = (large_program if seed % 40 == 39 else random_program)(Random(seed))
    return program, check_higher_order if seed % 20 in (5, 16) else check


def deciding(seed, monkeypatch):
    """Compiling is what takes the time, so one in ten is compiled, mostly as if large."""
    if seed % 10:
        prefer_regions(monkeypatch)
    if seed % 40 > 10:
        compile_as_if_large(monkeypatch, threads_above=1e9)
    if seed % 40 > 30:
        keep_nan_safe(monkeypatch)
    executors = tuple(EXECUTORS) if seed % 10 == 1 else ("kernels" if seed % 4 else "numpy",)
    judge = check_higher_order if seed % 100 == 2 else partial(check_decisions, executors=executors)
    return deciding_program(Random(seed)), judge


def exported(seed, monkeypatch):
    if seed % 2:
        prefer_regions(monkeypatch)
    grow = random_program if seed % 3 else deciding_program
    return grow(Random(seed)), partial(check_elsewhere, in_c)


def outcome_of(seed, folder, family):
    with pytest.MonkeyPatch.context() as monkeypatch, warnings.catch_warnings(action="ignore"):
        program, judge = family(seed, monkeypatch)
        try:
            judge(program, np.random.default_rng(seed))
        except Inconclusive:
            return "inconclusive"
        except Exception:
            (folder / f"{seed}.txt").write_text(f"{program}\n\n{traceback.format_exc()}")
            return "disagreed"
    return "agreed"


def run(folder, count, family=of_arrays):
    """How many seeds have had each outcome."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("a+", buffering=1) as log:
        log.seek(0)
        # A seed is written before it is checked, so one that ends the process is known.
        if (text := log.read()).endswith(" "):
            log.write("crashed\n")
            text += "crashed"
        outcomes = {int(seed): outcome for seed, outcome in map(str.split, text.splitlines())}
        for seed in sorted(set(range(count)) - set(outcomes)):
            print(seed, end=" ", file=log, flush=True)
            outcomes[seed] = outcome_of(seed, folder, family)
            print(outcomes[seed], file=log)
    return Counter(outcomes.values())


if __name__ == "__main__":
    folder, count, *names = sys.argv[1:]
    families = {"deciding": deciding, "exported": exported}
    tally = run(Path(folder), int(count), *(families[name] for name in names))
    print(dict(tally))
    sys.exit(bool(tally["disagreed"] or tally["crashed"]))
