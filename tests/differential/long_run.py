"""Check random programs by the thousand: `python -m tests.differential.long_run FOLDER COUNT`.

FOLDER/log gets a line for each seed, and a later run takes up the seeds that it lacks. A program
that disagrees is kept as FOLDER/SEED.txt. Delete its line to have it checked again.
"""

import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import pytest

from tests.differential.checks import Inconclusive, check, check_higher_order, compile_as_if_large
from tests.differential.programs import large_program, random_program


def program_of(seed):
    return (large_program if seed % 40 == 39 else random_program)(Random(seed))


def check_seed(seed):
    """A tenth are taken to second order, and a fifth are compiled as if they were large."""
    judge = check_higher_order if seed % 20 in (5, 16) else check
    with pytest.MonkeyPatch.context() as monkeypatch, warnings.catch_warnings(action="ignore"):
        if seed % 10 in (6, 7):
            compile_as_if_large(monkeypatch, threads_above=1e9 if seed // 20 % 2 else 0)
        judge(program_of(seed), np.random.default_rng(seed))


def outcome_of(seed, folder):
    try:
        check_seed(seed)
    except Inconclusive:
        return "inconclusive"
    except Exception:
        (folder / f"{seed}.txt").write_text(f"{program_of(seed)}\n\n{traceback.format_exc()}")
        return "disagreed"
    return "agreed"


def run(folder, count):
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
            outcomes[seed] = outcome_of(seed, folder)
            print(outcomes[seed], file=log)
    return Counter(outcomes.values())


if __name__ == "__main__":
    tally = run(Path(sys.argv[1]), int(sys.argv[2]))
    print(dict(tally))
    sys.exit(bool(tally["disagreed"] or tally["crashed"]))
