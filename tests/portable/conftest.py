import importlib
import sys

import pytest

from reversediff.engine.offloading import driver_for
from reversediff.engine.programs import Program
from tests.portable import simulated_cupy

_CUDA = "reversediff.portable.devices.cuda"


@pytest.fixture
def opencl():
    pytest.importorskip("pyopencl")
    return "opencl"


@pytest.fixture
def cuda(monkeypatch):
    """A GPU if CuPy finds one, and otherwise a simulation."""
    if importlib.util.find_spec("cupy") and importlib.import_module("cupy").is_available():
        yield "cuda"
        return
    monkeypatch.setitem(sys.modules, "cupy", simulated_cupy)
    sys.modules.pop(_CUDA, None)
    yield "cuda"
    sys.modules.pop(_CUDA, None)


@pytest.fixture(params=["opencl", "cuda"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def driver(device):
    return driver_for(device).default()


@pytest.fixture
def on_cpu(monkeypatch):
    """The programs that have run on the CPU, once for each call or batch."""
    runs = []
    for name in "run", "run_rows":

        def noted(program, *args, method=getattr(Program, name)):  # noqa: B008
            runs.append(program)
            return method(program, *args)

        monkeypatch.setattr(Program, name, noted)
    return runs
