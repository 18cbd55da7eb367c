import pytest

from tests.differential.checks import prefer_regions


@pytest.fixture(autouse=True)
def however_short(monkeypatch):
    prefer_regions(monkeypatch)
