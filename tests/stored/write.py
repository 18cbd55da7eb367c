"""Store one pickle of every kind, as the reversediff on the path writes it.

    PYTHONPATH=<checkout of a release> python tests/stored/write.py <its format>

`kinds_1` comes from release 0.1.0. Each file is a dict from a kind's name to its pickles.
"""

import pickle
import sys
from pathlib import Path

import cloudpickle

import reversediff

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent.parent))

from tests.stored.kinds import BY_VALUE, KINDS  # noqa: E402


def write(name, dumps):
    with (HERE / f"{name}.pickle").open("xb") as file:
        pickle.dump(dumps, file, 4)


print("Writing with", reversediff.__file__)
write(
    f"kinds_{sys.argv[1]}",
    {
        name: [pickle.dumps(make(), 2), cloudpickle.dumps(make())]
        for name, (make, _) in KINDS.items()
    },
)
# These hold bytecode, which only the same version of Python can run.
write(
    f"kinds_{sys.argv[1]}.{sys.implementation.cache_tag}",
    {name: [cloudpickle.dumps(make())] for name, (make, _) in BY_VALUE.items()},
)
