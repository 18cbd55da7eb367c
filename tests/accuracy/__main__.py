"""The whole sweep: `python -m tests.accuracy [--most N] [--ways ...] [PATTERN ...]`."""

import argparse
import fnmatch
import warnings
from collections import Counter

from tests.accuracy.sweep import ROWS, WAYS, misses_at, usable_points


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of rows, as globs")
    parser.add_argument("--most", type=int, help="points to a row (default: all)")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--shown", type=int, default=4, help="misses to print for a row")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    totals = Counter()
    for name, row in ROWS.items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns):
            continue
        points, missed = usable_points(row, options.most), {}
        for way in options.ways:
            for miss in misses_at(row, points, WAYS[way]):
                missed.setdefault((miss.point, tuple(sorted(miss.entry))), {})[way] = miss
        worst = {key: max(ways.values(), key=_gravity) for key, ways in missed.items()}
        counts = Counter(points=len(points), derivatives=len(points) * len(row.entries))
        counts.update(miss.kind for miss in worst.values())
        totals.update(counts, rows=1)
        print(f"{name}: {_listed(counts)}", flush=True)
        for key in sorted(worst, key=lambda key: _gravity(worst[key]))[::-1][: options.shown]:
            if not worst[key].is_negligible:
                print(f"    {worst[key]}", *missed[key])
    print(_listed(totals))


def _gravity(miss):
    return not miss.is_negligible, miss.error


def _listed(counts):
    return ", ".join(f"{count:,} {key}" for key, count in counts.items())


if __name__ == "__main__":
    main()
