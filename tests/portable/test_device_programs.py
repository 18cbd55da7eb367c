"""Whole programs on OpenCL, and through NVIDIA's compiler."""

from functools import partial

import numpy as np
import pytest

import reversediff as rd
from reversediff.derivatives import products
from reversediff.engine.offloading import driver_for
from reversediff.engine.programs import with_checksum_guarded
from reversediff.portable.devices import sharing
from reversediff.portable.devices.code import PointCode, RowsCode
from reversediff.portable.substitutes.table import without_libraries
from reversediff.portable.text.dialects import CUDA, CUDA_OPTIONS
from tests.differential.deciding import deciding_program
from tests.differential.test_random_programs import search
from tests.portable.checks import NAMES, assert_right, check_elsewhere, problem
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings(
    "ignore::reversediff.ReverseDiffWarning", "ignore::RuntimeWarning"
)


def agree(name, device, on_cpu):
    f, x, others = problem(name, 3)
    tape = rd.GradientTape(f, x, compile=False)
    tape.batch(others)
    there = rd.compile(tape, device=device)
    if name in ("structural pole", "unused arm"):
        there.gradient(x)  # The CPU finds that these need more care.
    on_cpu.clear()
    single, stacked = there.value_and_gradient(others[0]), there.batch(others)
    assert not on_cpu
    for point, *found in (others[0], *single), *zip(others, *stacked, strict=True):
        assert_right(name, f, tape, point, *found)
    np.testing.assert_array_equal(there.gradient(others[0]), single[1])


@pytest.mark.parametrize("name", NAMES)
def test_opencl(name, opencl, on_cpu):
    agree(name, opencl, on_cpu)


@pytest.mark.parametrize("name", ["mixture", "ratings", "swapping", "integers", "single", "gamma"])
def test_cuda(name, cuda, on_cpu):
    agree(name, cuda, on_cpu)


@pytest.mark.parametrize("name", ["garch", "lookup", "swapping", "solve"])
def test_opencl_laid_out_as_for_a_gpu(name, opencl, on_cpu, monkeypatch):
    driver = driver_for(opencl).default()
    monkeypatch.setattr(driver, "lanes", 64)
    monkeypatch.setattr(driver, "work_items", 128)
    agree(name, opencl, on_cpu)


def share_everything(monkeypatch):
    """Even tiny kernels are then launched in parallel, and their sums taken in stages."""
    monkeypatch.setattr(sharing, "_FEWEST_ITERATIONS", 2)
    monkeypatch.setattr(sharing, "_SHRINKAGE", 2)


def on_device(device, tape):
    there = rd.compile(tape, device=device)

    def run(point):
        (value,), (gradient,) = there.batch(point[None])
        assert_close(there.gradient(point), gradient, 1e-9 if point.dtype == float else 1e-3)
        return value, gradient

    return run


def test_random_programs(device, monkeypatch):
    share_everything(monkeypatch)
    check = partial(check_elsewhere, partial(on_device, device))
    search(12 if device == "opencl" else 4, check)
    search(4 if device == "opencl" else 1, check, grow=deciding_program)


@pytest.fixture
def nvrtc():
    return pytest.importorskip("cuda.bindings.nvrtc")


def compile_with(nvrtc, tape):
    """As far as machine code for an A100, which needs no GPU."""
    options = [option.encode() for option in (*CUDA_OPTIONS, "--gpu-architecture=sm_80")]
    program = tape._path.program(products.gradient)
    graph = with_checksum_guarded(without_libraries(program.current_graph(), 1), 2)
    rows = RowsCode(graph, CUDA, [0])
    rows.write(64)
    for code in rows, PointCode(graph, CUDA):
        _, unit = nvrtc.nvrtcCreateProgram(code.text().encode(), b"tape.cu", 0, [], [])
        (error,) = nvrtc.nvrtcCompileProgram(unit, len(options), options)
        nvrtc.nvrtcGetProgramLog(unit, log := b" " * nvrtc.nvrtcGetProgramLogSize(unit)[1])
        assert not error and nvrtc.nvrtcGetCUBINSize(unit)[1], log.decode()
        nvrtc.nvrtcDestroyProgram(unit)


@pytest.mark.parametrize("name", NAMES)
def test_nvrtc_takes_the_text(name, nvrtc):
    f, x, _ = problem(name, 0)
    compile_with(nvrtc, rd.GradientTape(f, x, compile=False))


def test_nvrtc_takes_random_programs(nvrtc, monkeypatch):
    share_everything(monkeypatch)

    def check(program, rng):
        x = rng.uniform(-1, 1, program.size).astype(program.dtype)
        compile_with(nvrtc, rd.GradientTape(program.function(), x, compile=False))

    search(12, check)
    search(4, check, grow=deciding_program)
