"""A whole fit with the drop-in `minimize`, against SciPy's with finite differences.

    python -m benchmarks.drop_ins

Each is timed in a fresh process from after SciPy's import, so ours pays for its own import, its
recording and any compiling.
"""

import json
import subprocess
import sys
from pathlib import Path

PROBLEMS = ("heat()", "rosenbrock_loop(200)")

# A fresh process does not know where this folder is.
_SET_UP = f"""
import json, sys, time, scipy.optimize
sys.path.append({str(Path(__file__).parents[1])!r})
from benchmarks import workloads
w = workloads.{{problem}}
"""
_FIT = """
from {package}.optimize import minimize
fit = minimize(w.f, w.x, method="L-BFGS-B", options={{"maxfun": 10**7}})
"""


def timeraw_minimize(problem):
    return _FIT.format(package="reversediff"), _SET_UP.format(problem=problem)


timeraw_minimize.params = PROBLEMS
timeraw_minimize.param_names = ["workload"]


def fit_in_a_new_process(package: str, problem: str) -> tuple[float, float]:
    """The seconds that a fit takes, and the objective value that it reaches."""
    script = "\n".join(
        (
            _SET_UP.format(problem=problem),
            "start = time.perf_counter()",
            _FIT.format(package=package),
            "print(json.dumps([time.perf_counter() - start, float(fit.fun)]))",
        )
    )
    return tuple(json.loads(subprocess.check_output([sys.executable, "-c", script])))


if __name__ == "__main__":
    for problem in PROBLEMS:
        ours, theirs = (
            fit_in_a_new_process("reversediff", problem),
            fit_in_a_new_process("scipy", problem),
        )
        print(
            f"{problem:<22}{theirs[0] / ours[0]:6.1f} times faster: {ours[0]:.2f} s to reach "
            f"{ours[1]:.6g}, against {theirs[0]:.2f} s to reach {theirs[1]:.6g}"
        )
