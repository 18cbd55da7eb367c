"""What a tape on a device does, whichever the driver."""

import copy
import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

import reversediff as rd
from reversediff.derivatives import products
from reversediff.portable.devices.launches import launches
from tests.portable.test_c import X, Y, energy, printing, residuals
from tests.processes import run_alone
from tests.support import assert_close, central_differences

POINTS = np.random.default_rng(0).uniform(-1, 1, (300, 4))
TIMES = np.linspace(0, 1, 5003)


def misfit(p, times):
    return np.sum(np.sin(p[0] * times + p[1]) * p[2]) + p[3] ** 2


def misfit_gradient(p, times):
    angles = p[0] * times + p[1]
    waves = p[2] * np.cos(angles)
    return [waves @ times, waves.sum(), np.sin(angles).sum(), 2 * p[3]]


@pytest.fixture
def transfers(driver, monkeypatch):
    """The sizes of the arrays that have passed between the host and the device."""
    sizes, kind = [], type(driver)

    def watch(name, on_host):
        def noted(self, *args, method=getattr(kind, name), **kwargs):  # noqa: B008
            result = method(self, *args, **kwargs)
            if type(array := on_host(args, result)) is np.ndarray:
                sizes.append(array.size)
            return result

        monkeypatch.setattr(kind, name, noted)

    for name in "write", "upload":
        watch(name, lambda args, result: args[-1])
    for name in "read", "download":
        watch(name, lambda args, result: result)
    return sizes


def test_every_product(device, on_cpu):
    jacobian = central_differences(residuals, Y)
    hessian = central_differences(lambda x: central_differences(energy, x), Y)
    tape = rd.JacobianTape(residuals, X, device=device)
    assert_close(tape.jacobian(Y, out=np.empty((3, 4))), jacobian)
    assert_close(tape.jvp(Y, X)[1], jacobian @ X)
    assert_close(tape.vjp(Y, X[:3])[1], X[:3] @ jacobian)
    assert_close(rd.HessianTape(energy, X, device=device).hessian(Y), hessian)
    assert_close(
        rd.HessianTape(energy, X, sparse=True, device=device).hessian(Y).toarray(), hessian
    )
    assert_close(rd.compile(residuals, device=device)(Y), residuals(Y))
    assert tape.stats.compiled and tape.stats.bytes and not on_cpu


def test_large_kernels_are_shared_among_work_items(device):
    tape = rd.GradientTape(misfit, X, TIMES, device=device)
    assert_close(tape.gradient(Y, TIMES), misfit_gradient(Y, TIMES), 1e-13)
    ((_, executor),) = tape._path.program(products.gradient).on_devices.values()
    assert any(launch.axes for launch, _ in launches(executor._steps))


def test_data_goes_over_only_when_it_has_changed(device, transfers):
    times, scale = TIMES.copy(), TIMES[::-1].copy()
    tape = rd.GradientTape(lambda p, t: misfit(p, t * scale), X, times, device=device)
    for changing in times, scale, scale:
        changing[7] += 1
        assert_close(tape.gradient(Y, times), misfit_gradient(Y, times * scale), 1e-13)
        assert TIMES.size in transfers
        transfers.clear()
        assert_close(tape.gradient(X, times), misfit_gradient(X, times * scale), 1e-13)
        assert max(transfers) == 4


def test_arrays_on_the_device_stay_there(device, driver, transfers):
    tape = rd.GradientTape(lambda p, t: misfit(p["x"], t), {"x": X}, TIMES, device=device)
    x, y, xs, times = map(driver.upload, (X, Y, POINTS, TIMES))
    first = tape.value_and_gradient({"x": x}, times)
    tape.batch({"x": xs}, times)
    transfers.clear()
    second, (values, gradients) = (
        tape.value_and_gradient({"x": y}, times),
        tape.batch({"x": xs}, times),
    )
    assert sorted(transfers) == [1, 1, len(POINTS)]  # A value, and the statuses.
    for point, (value, gradient) in (X, first), (Y, second):
        assert type(value) is float
        assert_close(value, misfit(point, TIMES))
        assert_close(driver.download(gradient["x"]), misfit_gradient(point, TIMES))
    assert_close(driver.download(values), [misfit(p, TIMES) for p in POINTS])
    assert_close(driver.download(gradients["x"]), [misfit_gradient(p, TIMES) for p in POINTS])
    assert type(tape.gradient({"x": Y}, TIMES)["x"]) is np.ndarray


def test_a_compiled_function_takes_arrays_on_the_device(device, driver):
    slope = rd.compile(rd.grad(misfit), device=device)
    for point in X, Y, np.arange(4):
        found = slope(driver.upload(point), times=driver.upload(TIMES))
        assert_close(driver.download(found), misfit_gradient(point, TIMES))


def test_a_write_to_an_array_on_the_device_is_refused(device, driver):
    def f(x, scratch):
        scratch[0] = 1.0
        return x @ scratch

    with pytest.raises(ValueError, match="read-only"):
        rd.GradientTape(f, (4,), device=device).gradient(X, driver.upload(Y))


@pytest.mark.parametrize("is_resident", [False, True])
def test_rows_that_fail_a_guard_are_finished_on_the_cpu(is_resident, device, driver, on_cpu):
    points = POINTS.copy()
    points[[0, 77], 0] = 2
    tape = rd.GradientTape(printing, X, device=device)
    found = tape.batch(driver.upload(points) if is_resident else points)
    values, gradients = map(driver.download, found) if is_resident else found
    assert_close(values, np.sum(points**2, 1))
    assert_close(gradients, 2 * points)
    assert 0 < len(on_cpu) < 9


def test_what_the_function_would_raise_is_raised(device):
    tape = rd.GradientTape(lambda x: x[int(x[0] * 9)] ** 2, X, device=device)
    for call, x in (tape.gradient, Y), (tape.batch, [X, Y]):
        with pytest.raises(IndexError):
            call(x)


def test_a_singular_point_gets_its_limit(device):
    tape = rd.GradientTape(lambda x: np.sqrt(x[0]) ** 2, X, device=device)
    assert_close(tape.batch([X, 0 * X, Y])[1], [[1, 0, 0, 0]] * 3)


def test_rows_of_data_and_batches_of_any_length(device):
    tape = rd.GradientTape(misfit, X, TIMES[:9], device=device)
    for count in 3, 0, 300, 1, 129:
        points, series = POINTS[:count], np.outer(np.arange(count), TIMES[:9])
        gradients = tape.batch(points, series, per_row=[0])[1]
        assert_close(gradients, np.reshape([*map(misfit_gradient, points, series)], (-1, 4)))


def test_threads_may_share_a_tape(device):
    tape = rd.GradientTape(misfit, X, TIMES, device=device).prepare(X, TIMES)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(tape.gradient, POINTS[:40], [TIMES] * 40))
    assert_close(found, [misfit_gradient(p, TIMES) for p in POINTS[:40]])


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_runs_on_the_device_too(clone, device, on_cpu):
    tape = rd.GradientTape(misfit, X, TIMES, device=device)
    for slope in clone(tape).gradient, clone(rd.compile(rd.grad(misfit), device=device)):
        assert_close(slope(Y, TIMES), misfit_gradient(Y, TIMES))
    assert not on_cpu


def test_what_cannot_run_there_is_refused_by_its_line(device):
    tape = rd.GradientTape(lambda x: np.sum(special.jv(1, x)), X, device=device)
    with pytest.raises(rd.ReverseDiffError, match=r"test_devices.py:\d+: .*special.jv"):
        tape.gradient(X)


def test_too_little_memory(device, driver, monkeypatch):
    tape = rd.GradientTape(misfit, X, TIMES[:9], device=device)
    with monkeypatch.context() as patch:
        patch.setattr(driver, "memory", 10_000)
        with pytest.raises(rd.TapeLimitError, match="fewer points"):
            tape.batch(POINTS, TIMES[:9])
        assert len(tape.batch(POINTS[:9], TIMES[:9])[0]) == 9

    def refuse(size):
        raise driver.out_of_memory[0].__new__(driver.out_of_memory[0])

    with monkeypatch.context() as patch:
        patch.setattr(driver, "allocate", refuse)
        with pytest.raises(rd.TapeLimitError, match="more than it can give"):
            tape.batch(POINTS, TIMES[:9])
    assert_close(tape.batch(POINTS, TIMES[:9])[1][-1], misfit_gradient(POINTS[-1], TIMES[:9]))


def test_a_fork_is_told_that_it_cannot_use_the_device(device):
    tape, context = rd.GradientTape(energy, X, device=device), multiprocessing.get_context("fork")

    def child():
        with pytest.raises(rd.ReverseDiffError, match="spawn"):
            tape.gradient(X)

    (process := context.Process(target=child)).start()
    process.join(30)
    assert process.exitcode == 0


def test_an_unknown_device():
    with pytest.raises(ValueError, match="'cpu', 'opencl' or 'cuda', got 'gpu'"):
        rd.GradientTape(energy, X, device="gpu")


@pytest.mark.parametrize(("name", "package"), [("opencl", "pyopencl"), ("cuda", "cupy")])
def test_a_missing_package(name, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"reversediff.portable.devices.{name}", raising=False)
    with pytest.raises(rd.ReverseDiffError, match=rf"(?s)needs .*extra \[{name}\]"):
        rd.compile(energy, device=name)


@pytest.mark.parametrize(("name", "package"), [("opencl", "pyopencl"), ("cuda", "cupy")])
def test_a_missing_driver(name, package, tmp_path):
    pytest.importorskip(package)
    source = f"""
        import os
        os.environ.update(OCL_ICD_VENDORS={str(tmp_path)!r}, CUDA_VISIBLE_DEVICES="")
        try:
            rd.compile(abs, device={name!r})
        except rd.ReverseDiffError as error:
            print(error)
    """
    assert "device was found" in run_alone(source)


def test_a_device_without_float64(opencl):
    from reversediff.portable.devices.opencl import Driver

    with pytest.raises(rd.ReverseDiffError, match="'Small' has no float64"):
        Driver(SimpleNamespace(device=SimpleNamespace(name="Small", double_fp_config=0)))


def test_a_step_at_the_last_bit_of_a_function_goes_as_on_the_cpu(device, on_cpu):
    def f(x):
        return np.sum(np.floor(np.exp(np.log(x)) + np.cos(TIMES[:2] * x)) * x)

    tape, points = rd.GradientTape(f, X[2:], device=device), np.arange(2.0, 62).reshape(-1, 2)
    assert_close(tape.batch(points + 0.25)[0], list(map(f, points + 0.25)), 1e-14)
    assert not on_cpu
    assert_close(tape.batch(points)[0], list(map(f, points)), 1e-14)
