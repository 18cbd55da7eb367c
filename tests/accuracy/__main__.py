"""The whole sweep: `python -m tests.accuracy [--most N] [--ways ...] [PATTERN ...]`."""

import argparse
import fnmatch
import sys
import warnings

from tests.accuracy.sweep import ROWS, WAYS, misses_at, usable_points


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of rows, as globs")
    parser.add_argument("--most", type=int, help="points to a row (default: all)")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--shown", type=int, default=4, help="misses to print for a row")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    totals = dict.fromkeys(["rows", "points", "derivatives", "missed", "of them negligibly"], 0)
    for name, row in ROWS.items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns):
            continue
        points, missed = usable_points(row, options.most), {}
        for way in options.ways:
            for miss in misses_at(row, points, WAYS[way]):
                key = miss.point, tuple(sorted(miss.entry))
                first, ways = missed.get(key, (miss, set()))
                missed[key] = miss if first.is_negligible else first, ways | {way}
        serious = [found for found in missed.values() if not found[0].is_negligible]
        counts = 1, len(points), len(points) * len(row.entries)
        counts += len(missed), len(missed) - len(serious)
        totals = {key: totals[key] + count for key, count in zip(totals, counts, strict=True)}
        print("{}: {} points, {} derivatives, {} missed, {} negligibly".format(name, *counts[1:]))
        for miss, ways in sorted(serious, key=lambda x: -x[0].error)[: options.shown]:
            print(f"    {miss}", *sorted(ways))
        sys.stdout.flush()
    print(", ".join(f"{count:,} {key}" for key, count in totals.items()))
    return totals["missed"] > totals["of them negligibly"]


if __name__ == "__main__":
    sys.exit(main())
