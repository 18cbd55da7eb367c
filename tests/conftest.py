import numpy as np
import pytest

from tests.support import EXECUTORS


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=list(EXECUTORS))
def executor(request):
    """Puts a tape on one executor: a test that asks for this runs once on each."""
    return EXECUTORS[request.param]
