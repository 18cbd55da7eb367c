import pytest

import reversediff as rd


@pytest.fixture
def record(executor):
    """Makes a tape: a test that asks for this runs once on each executor."""
    return lambda f, x, kind=rd.GradientTape, **options: executor(kind(f, x, **options))
