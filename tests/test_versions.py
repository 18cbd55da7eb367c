"""The releases of Python that are declared are supported, and every other is refused."""

import configparser
import re
import runpy
import sys
from pathlib import Path

import pytest

import reversediff as rd

setup = configparser.ConfigParser()
setup.read(Path(__file__).parents[1] / "setup.cfg")
DECLARED = [int(minor) for minor in re.findall(r":: 3\.(\d+)", setup["metadata"]["classifiers"])]


def test_pip_is_told_of_the_declared_releases():
    assert setup["options"]["python_requires"] == f">=3.{DECLARED[0]}, <3.{DECLARED[-1] + 1}"


@pytest.mark.parametrize("minor", [DECLARED[0] - 1, DECLARED[-1] + 1])
def test_another_release_is_refused_on_import(minor, monkeypatch):
    message = rf"CPython 3\.{DECLARED[0]} to 3\.{DECLARED[-1]}\b.* 3\.{minor}\."
    with monkeypatch.context() as patch, pytest.raises(ImportError, match=message):
        patch.setattr(sys, "version_info", (3, minor, 0, "final", 0))
        runpy.run_path(rd.__file__)
