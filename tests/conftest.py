import gc

import numpy as np
import pytest

from reversediff.engine.regions.recorder import Regions
from tests.support import EXECUTORS


@pytest.fixture(scope="module", autouse=True)
def _without_older_objects():
    """Each full collection would otherwise go through every library and test, for a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=list(EXECUTORS))
def executor(request):
    """Puts a tape on one executor: a test that asks for this runs once on each."""
    return EXECUTORS[request.param]


@pytest.fixture
def without_regions(monkeypatch):
    """Every loop is unrolled, as one that holds something which a region cannot would be."""
    monkeypatch.setattr(Regions, "wants", lambda *args, **kwargs: False)
