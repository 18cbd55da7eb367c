"""Interpolation, filters and padding give SciPy's and NumPy's own values, whatever the options."""

import itertools

import numpy as np
import pytest
from scipy import interpolate, ndimage, signal

import reversediff as rd
from reversediff.native.executor import Native
from reversediff.tracked.base import peek
from tests.support import assert_close, central_differences

RNG = np.random.default_rng(1)
KNOTS = np.array([0.0, 0.5, 1.5, 2.0, 3.0, 3.25, 4.0])
VALUES = RNG.normal(size=7)
COLUMNS = RNG.normal(size=(2, 7, 3))
POINTS = np.array([[-0.5, 0, 0.25, 0.5, 1.0], [2.2, 3.25, 4, 4.5, np.nan]])
INSIDE = np.array([0, 0.3, 1.5, 2.7, 4])
IMAGE = RNG.normal(size=(5, 6))
EDGES = "reflect", "constant", "nearest", "mirror", "wrap", "grid-constant", "grid-wrap"

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")


class Finished(Exception):
    """Ends a recording, whose ties would otherwise be looked into."""


def assert_same(function, *arrays, tolerance=1e-11):
    """The results have the plain ones' shapes, dtypes and numbers when every array is tracked."""

    def observe(*inputs):
        results = function(*inputs)
        results = results if isinstance(results, list | tuple) else [results]
        raise Finished(
            [np.array(peek(x.real)) + 1j * np.array(peek(x.imag)) for x in results],
            [getattr(x, "dtype", np.dtype(float)) for x in results],
        )

    with pytest.raises(Finished) as plain:
        observe(*map(np.copy, arrays))
    with pytest.raises(Finished) as tracked:
        rd.gradient(observe, arrays)
    assert tracked.value.args[1] == plain.value.args[1]
    for k, pair in enumerate(zip(tracked.value.args[0], plain.value.args[0], strict=True)):
        np.testing.assert_allclose(*pair, tolerance, tolerance, err_msg=f"result {k}", strict=True)


def combinations(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def for_each(**choices):
    rows = combinations(**choices)
    return pytest.mark.parametrize("options", rows, ids=[str([*row.values()]) for row in rows])


def assert_same_built_either_way(build, use, x, y, points):
    assert_same(lambda x, y, at: use(build(x, y), at), x, y, points)
    plain = build(x, y)
    assert_same(lambda at: use(plain, at), points)


def calculus(curve, at):
    # SciPy writes out of bounds for a derivative of a B-spline well beyond its degree.
    highest = getattr(curve, "k", 4)
    results = [curve(at), curve(at, 1), curve(at, highest), curve(at[0, 2], 0, False)]
    results += [curve.derivative(2)(at), curve.antiderivative(2)(at), curve.c]
    ends = (at[0, 2], at[1, 0]), (at[1, 3], at[0, 0]), (at[1, 3] * 3, at[0, 3])
    return results + [curve.integrate(a, b) for a, b in ends]


@for_each(
    kind=["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", 2, "cubic"],
    fill_value=["extrapolate", (1.0, 2.0)],
)
def test_interp1d(options):
    order = RNG.permutation(7)
    for y, axis in ((VALUES, -1), (COLUMNS, 1)):

        def build(x, y, axis=axis):
            return interpolate.interp1d(x, y, axis=axis, bounds_error=False, **options)

        assert_same_built_either_way(
            build, lambda f, x: [f(x), f(x[0, 2])], KNOTS[order], y, POINTS
        )


@pytest.mark.parametrize("count", [2, 3, 4, 7])
@pytest.mark.parametrize(
    "ends", ["not-a-knot", "natural", "periodic", ((1, 0.5), (2, -1.0)), ("not-a-knot", "clamped")]
)
def test_cubic_spline(ends, count):
    count = max(count, 3) if ends == "periodic" else count  # SciPy 1.14 fails with two.

    def build(x, y):
        return interpolate.CubicSpline(x, np.append(y[:-1], y[0]), bc_type=ends)

    assert_same_built_either_way(build, calculus, KNOTS[:count], VALUES[:count], POINTS + 0.01)


CURVES = {
    "cubic": lambda x, y: interpolate.CubicSpline(x, y, axis=1, extrapolate=False),
    "hermite": lambda x, y: interpolate.CubicHermiteSpline(x, y, y**2, axis=-2),
    "pchip": lambda x, y: interpolate.PchipInterpolator(x, np.maximum(y, 0), axis=1),
    "akima": lambda x, y: interpolate.Akima1DInterpolator(x, np.maximum(y, 0), axis=1),
    "makima": lambda x, y: interpolate.Akima1DInterpolator(x, y, 1, method="makima"),
    "falling": lambda x, y: interpolate.PPoly(y[:, 1:], x[::-1]),
    "b-spline": lambda x, y: interpolate.BSpline(np.pad(x, 2, "edge"), y, 3, "periodic", 1),
    "bounded": lambda x, y: interpolate.BSpline(np.pad(x, 2, "edge"), y[0, :, 0], 3, False),
    "quintic": lambda x, y: interpolate.make_interp_spline(x, y, 5, axis=1),
    "quadratic": lambda x, y: interpolate.make_interp_spline(x, y[0], 2),
    "natural": lambda x, y: interpolate.make_interp_spline(x, y[0], bc_type="natural"),
    "slopes": lambda x, y: interpolate.make_interp_spline(x, y[0], 2, None, (None, [(1, y[1, 0])])),
    "least squares": lambda x, y: interpolate.make_lsq_spline(
        x, y[0], np.repeat(x[::6], 4), w=x + 1
    ),
    **{
        f"periodic {k}": lambda x, y, k=k: interpolate.make_interp_spline(
            x, y[0, [*range(6), 0]], k, bc_type="periodic"
        )
        for k in (2, 3)
    },
}


@pytest.mark.parametrize("build", CURVES.values(), ids=list(CURVES))
def test_curves(build):
    assert_same_built_either_way(build, calculus, KNOTS, COLUMNS, POINTS)


@for_each(k=[1, 2, 3, 5], ext=[0, 1, 3])
def test_fitpack(options):
    def use(curve, at):
        results = [curve(at), curve(at, 1), curve.derivative()(at), curve.antiderivative()(at)]
        return [*results, np.float64(curve.integral(at[0], at[-2])), curve.get_coeffs()]

    def functions(x, y, at):
        tck = interpolate.splrep(x, y, k=options["k"])
        return [tck[0], interpolate.splev(at, tck, 1, options["ext"])]

    points = POINTS.ravel()[:-1]
    for build in (
        lambda x, y: interpolate.UnivariateSpline(x, y, s=0, **options),
        lambda x, y: interpolate.LSQUnivariateSpline(x, y, [1.7], x + 1, **options),
    ):
        assert_same_built_either_way(build, use, KNOTS, VALUES, points)
    assert_same(functions, KNOTS, VALUES, points)


def test_surface():
    def build(x, z):
        return interpolate.RectBivariateSpline(x[:5], x[:6], z, ky=2)

    def use(surface, at):
        results = [surface(at, at[2:]), surface(at[2], at[3]), surface.ev(at, at[::-1], dx=1)]
        return [
            *results,
            surface(at[2], at, dy=1, grid=False),
            np.float64(surface.integral(*at[:4])),
        ]

    assert_same_built_either_way(build, use, KNOTS, IMAGE, POINTS.ravel()[:-1])


@for_each(method=["linear", "nearest", "slinear", "cubic"], fill_value=[None, 7.0])
def test_grid(options):
    def build(x, z):
        return interpolate.RegularGridInterpolator(
            (x[:5], -x[:6]), z, bounds_error=False, **options
        )

    def use(table, at):
        rows = np.stack([at, -at[::-1]], -1)
        return [table(rows), table((at, -1.0)), table(rows[0, 2]), table((at[0, 2], -at[0, 3]))]

    for z in (IMAGE, np.stack([IMAGE, -IMAGE], -1)):
        table = build(KNOTS, z)
        assert_same(lambda at, table=table: use(table, at), POINTS)
        # SciPy solves for a spline on a grid only to a tolerance.
        tolerance = 1e-3 if options["method"] in ("slinear", "cubic") else 1e-11
        assert_same(lambda x, z, at: use(build(x, z), at), KNOTS, z, POINTS, tolerance=tolerance)


def test_interpn():
    grid = KNOTS[:5], KNOTS[:6]
    assert_same(lambda z, at: interpolate.interpn(grid, z, (at[0], at[1])), IMAGE, INSIDE)
    assert_same(lambda z, at: interpolate.interpn(grid, z, at[:4].reshape(2, 2)), IMAGE, INSIDE)
    assert_same(lambda y, at: interpolate.interpn([KNOTS], y, at), VALUES, INSIDE)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("shape", [(2, 3), (4, 5), (6, 8), (1, 1)])
def test_convolution(mode, shape):
    def every_way(a, b):
        results = [signal.convolve(a, b, mode), signal.correlate(a, b, mode, "direct")]
        results += [signal.correlate(a[0], b[0], mode), signal.convolve(a[None], b[None], mode)]
        for function in (signal.convolve2d, signal.correlate2d):
            results += [function(a, b, mode, way, a[0, 0]) for way in ("fill", "wrap", "symm")]
        return results

    assert_same(every_way, IMAGE, RNG.normal(size=shape))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("lengths", [(1, 2), (3, 1), (4, 3), (2, 9), (20, 2)])
def test_lfilter(lengths, dtype):
    def every_way(b, a, x, state):
        results = [signal.lfilter(b, a, x), *signal.lfilter(b, a, x, 0, state)]
        return [*results, *signal.lfilter(b, a, x[:, 0], zi=state[:, 0]), signal.lfilter_zi(b, a)]

    b, a = (np.append(2, RNG.normal(size=length - 1) / 3) for length in lengths)
    arrays = b, a, IMAGE, RNG.normal(size=(max(lengths) - 1, 1))
    assert_same(every_way, *(x.astype(dtype) for x in arrays), tolerance=1e3 * np.finfo(dtype).eps)


@for_each(padtype=["odd", "even", "constant", None])
def test_filters_both_ways(options):
    def every_way(b, a, sos, x):
        state = signal.sosfilt_zi(sos)[:, :, None] * x[0]
        results = [signal.filtfilt(b, a, x, 0, **options), signal.sosfiltfilt(sos, x, 0, **options)]
        return [*results, *signal.sosfilt(sos, x, 0, state), signal.sosfilt(sos, x)]

    sos = signal.butter(3, 0.3, output="sos")
    assert_same(every_way, *signal.butter(3, 0.3), sos, RNG.normal(size=(20, 2)))


@for_each(
    mode=["interp", "mirror", "constant", "nearest", "wrap"], window_length=[4, 5], deriv=[0, 1]
)
def test_savgol_filter(options):
    assert_same(
        lambda x: signal.savgol_filter(x, polyorder=2, delta=0.5, axis=0, cval=1.0, **options),
        IMAGE,
    )


def test_detrend():
    assert_same(
        lambda x: [signal.detrend(x, 0), signal.detrend(x, bp=[1, 3]), signal.detrend(x, type="c")],
        IMAGE,
    )


@pytest.mark.parametrize("mode", EDGES)
def test_image_filters(mode):
    def every_way(x, w):
        options = {"mode": mode, "cval": w[0, 0]}
        return [
            *(f(x, w, origin=(-1, 1), **options) for f in (ndimage.convolve, ndimage.correlate)),
            *(
                f(x, w[:, 0], 0, origin=1, **options)
                for f in (ndimage.convolve1d, ndimage.correlate1d)
            ),
            ndimage.gaussian_filter(x, (2.2, 0), (3, 0), **options),
            ndimage.gaussian_filter1d(x, w[0, 1], order=1, radius=2, output=np.float32, **options),
            ndimage.gaussian_laplace(x, 0.7, **options),
            ndimage.gaussian_gradient_magnitude(x, 0.7, **options),
            ndimage.uniform_filter(x, (2, 3), origin=(0, 1), **options),
            ndimage.uniform_filter1d(x, 4, 0, np.zeros(x.shape), **options),
            *(f(x, **options) for f in (ndimage.laplace, ndimage.sobel, ndimage.prewitt)),
        ]

    weights = np.maximum(RNG.normal(size=(4, 5)), 0)
    weights[0, 1] = 0.8
    assert_same(every_way, IMAGE, weights)
    assert_same(every_way, np.where(IMAGE[1, 1] == IMAGE, np.nan, IMAGE), weights)


@for_each(mode=EDGES, order=range(6))
def test_resampling(options):
    def every_way(x, at):
        return [
            ndimage.map_coordinates(x, [at, at[::-1] / 3], cval=0.5, **options),
            ndimage.map_coordinates(x[0], [at], cval=0.5, prefilter=False, **options),
            ndimage.map_coordinates(np.tile(x[0], 12), [3 * at], **options),
            ndimage.shift(x, at[60:62] / 4, **options),
            ndimage.zoom(
                x, (1.6, 0.7), grid_mode=options["mode"] not in ("wrap", "constant"), **options
            ),
            ndimage.affine_transform(x, x[:2, :3], **options),
            ndimage.rotate(x, 25, **options),
        ]

    assert_same(
        every_way,
        IMAGE,
        np.arange(-25, 25, 0.5) + np.repeat([[0, 0, 0.2]], 1, 0).take(np.arange(100), mode="wrap"),
    )


@pytest.mark.parametrize("width", [(1, 2), (9, 0), [(0, 3), (13, 14)]])
@pytest.mark.parametrize(
    "options",
    [
        *combinations(mode=["reflect", "symmetric"], reflect_type=["odd", "even"]),
        *combinations(mode=["linear_ramp"], end_values=[0, (1.5, -2)]),
        *combinations(mode=["mean", "median", "maximum"], stat_length=[None, 2, (3, 40)]),
    ],
    ids=str,
)
def test_pad(width, options):
    assert_same(lambda x: [np.pad(x, width, **options), np.pad(x[:1], width, **options)], IMAGE)


def test_scattered_sites():
    sites, at = RNG.uniform(0, 4, (7, 2)), RNG.uniform(0.5, 3.5, (3, 4, 2))

    def every_way(y, at):
        results = [interpolate.griddata(sites, y, at, way, 2.0) for way in ("linear", "nearest")]
        mesh = interpolate.LinearNDInterpolator(sites, np.stack([y, -y], 1))
        return [*results, mesh(at[0, :, 0], 2.0), interpolate.griddata(KNOTS, y, at[0, 0], "cubic")]

    assert_same(every_way, VALUES, at)


@for_each(
    kernel=[
        *("linear", "thin_plate_spline", "cubic", "quintic"),
        *("multiquadric", "inverse_multiquadric", "inverse_quadratic", "gaussian"),
    ]
)
def test_radial_basis_functions(options):
    def build(sites, y):
        return interpolate.RBFInterpolator(
            sites, y, None, y[:, 0] ** 2, epsilon=1 + y[0, 0] ** 2, **options
        )

    sites = COLUMNS[0, :, :2]
    assert_same_built_either_way(
        build, lambda f, at: f(at), sites, COLUMNS[1], np.vstack([sites[:2], IMAGE[:, :2]])
    )


def test_a_path_is_held_to_the_number_of_roots(executor):
    def f(p):
        roots = interpolate.CubicSpline(KNOTS, (KNOTS - 1) ** 2 - p[0]).roots(extrapolate=False)
        return np.sum(roots**2)

    tape = executor(rd.GradientTape(f, np.array([0.1])))
    for level, slope in ((0.49, 2), (4.84, 3.2 / 2.2), (-1, 0)):
        assert_close(tape.gradient(np.array([float(level)])), [slope])


def test_complex_values():
    built = interpolate.CubicSpline(KNOTS, VALUES * 1j + 1)

    def every_way(x, at):
        z, kernel = np.exp(1j * x), x[:2, :3] + 1j * x[2:4, 3:]
        return [
            built(at),
            interpolate.make_interp_spline(KNOTS[:5], z).derivative()(at),
            interpolate.interp1d(KNOTS[:6], z, "cubic", bounds_error=False, fill_value=2j)(at),
            interpolate.interpn((KNOTS[:5], KNOTS[:6]), z, at[1:3]),
            signal.correlate(z, kernel, "same", "fft"),
            signal.convolve2d(z, kernel),
            signal.lfilter(x[0], [2, 1], z),
            ndimage.correlate(z, kernel),
            ndimage.uniform_filter(z),
        ]

    assert_same(every_way, IMAGE, INSIDE)


def test_functions_that_are_followed_into_scipy():
    def every_way(x, cutoff):
        b, a = signal.butter(2, cutoff[0])
        results = [signal.freqz(b, a, 4)[1], signal.freqs(b, a, INSIDE)[1], signal.hilbert(x)]
        return [*results, signal.fftconvolve(x, x[:2], "same"), signal.resample_poly(x, 2, 3)]

    assert_same(every_way, IMAGE, np.array([0.3]))


def test_one_recording_serves_every_interval(executor):
    curve = interpolate.PchipInterpolator(KNOTS, VALUES)
    sites = np.array([[-1, -1], [9, -1], [-1, 9], [2, 2], [9, 9.0]])

    def f(p):
        return curve(p[0]) + interpolate.griddata(sites, sites @ [0, 3], (p[0], p[1]))

    tape = executor(rd.GradientTape(f, np.array([0.1, 0.2])))
    for x in (0.7, 3.1, 4.5):
        assert_close(tape.gradient(np.array([x, 1.0])), [curve(x, 1), 3])
    assert tape.stats.recordings == 1


def test_a_point_out_of_bounds_raises_on_replay(executor):
    line = interpolate.interp1d(KNOTS, VALUES)
    tape = executor(rd.GradientTape(lambda p: line(p[0]), np.array([0.1])))
    with pytest.raises(ValueError, match="x_new"):
        tape.gradient(np.array([4.5]))


def test_changed_coefficients_are_seen():
    curve, point = interpolate.CubicSpline(KNOTS, VALUES), np.array([0.7])
    tape = rd.GradientTape(lambda p: curve(p[0]), point)
    for _ in range(3):
        assert_close(tape.gradient(point), curve(point, 1))
        curve.c[0] += 1


def test_an_interpolator_that_is_kept_becomes_scipys():
    kept = {}

    def f(y):
        kept["curve"] = curve = interpolate.CubicSpline(KNOTS, y)
        assert isinstance(curve, interpolate.PPoly)
        return curve(0.3)

    rd.gradient(f, VALUES)
    assert type(kept["curve"]) is interpolate.CubicSpline
    assert_close(kept["curve"](KNOTS), VALUES)


def test_barycentric_slope_next_to_a_node():
    curve = interpolate.BarycentricInterpolator(KNOTS, KNOTS**3)
    points = np.array([1.5, np.nextafter(1.5, 2), 0.7])
    assert_close(rd.gradient(lambda x: np.sum(curve(x)), points), 3 * points**2)


def test_a_filtered_spline_stays_in_native_code():
    def recorded(length):
        def f(p):
            curve = interpolate.CubicSpline(KNOTS, p)(np.linspace(0, 4, length))
            return np.sum(signal.lfilter([1], [1, p[0] / 9], curve) ** 2)

        return f, rd.GradientTape(f, VALUES, compile=True)

    (f, short), (_, long) = recorded(50), recorded(5000)
    assert_close(short.gradient(VALUES), central_differences(f, VALUES))
    assert short.stats.instructions == long.stats.instructions
    assert not Native(short._path.graph).returns_to_python


class Doubled(interpolate.BSpline):
    def __call__(self, *args, **kwargs):
        return 2 * super().__call__(*args, **kwargs)


@pytest.mark.parametrize(
    "call",
    [
        lambda y: interpolate.splev(y, Doubled(KNOTS, VALUES, 1)),
        lambda y: interpolate.interp1d([0, 1, np.nan], y[:3])(2.0),
        lambda y: interpolate.UnivariateSpline(KNOTS, y)(1.0),
        lambda y: interpolate.CubicSpline(KNOTS, 0 * y).roots(),
        lambda y: interpolate.BPoly(IMAGE, KNOTS)(y),
        lambda y: interpolate.interpn([KNOTS], y, [1.0], "pchip"),
        lambda y: signal.filtfilt([1], [1, 0.5], y, method="gust"),
        lambda y: ndimage.gaussian_filter(np.arange(5), 1 + y[0] ** 2),
    ],
)
def test_what_is_not_honoured_is_refused_at_the_users_line(call):
    with pytest.raises(rd.MissingRuleError, match=r"test_sampled_data\.py"):
        rd.gradient(lambda y: np.sum(call(y)), VALUES)


def test_later_writes_reach_a_spline_as_they_do_in_scipy():
    def f(x):
        knots, c = np.arange(9.0), x.copy()
        curves = [interpolate.BSpline(knots, part, 3) for part in (c[0], c[:, 0])]
        curves += [interpolate.CubicSpline(KNOTS[:6], c[0]), interpolate.interp1d(KNOTS[:6], c[0])]
        c *= 2
        return [curve(3.1) for curve in curves]

    assert_same(f, IMAGE)


@pytest.mark.parametrize("kind", ["linear", "nearest", "previous", "next"])
def test_interp1d_keeps_what_scipys_settles_at_the_start(kind):
    def f(x, y, at):
        lines = [interpolate.interp1d(x, y, kind, bounds_error=False) for _ in range(3)]
        lines.append(interpolate.interp1d(KNOTS, VALUES, kind, bounds_error=False))
        lines[0].y, lines[1].x = y * y, 1.3 * x
        lines[2].fill_value = lines[3].fill_value = "extrapolate"
        return [line(at) for line in lines]

    assert_same(f, KNOTS, VALUES, POINTS)


def test_a_step_is_taken_within_the_rounding_of_single_knots():
    knots = np.array([0, 0.1, 0.3], np.float32)
    assert_same(lambda y: interpolate.interp1d(knots, y, "previous")(0.1), VALUES[:3])


def test_later_writes_reach_a_grid_but_not_its_spline():
    def f(x, y):
        x, y = x.copy(), y.copy()
        table = interpolate.RegularGridInterpolator((x,), y, "slinear")
        x *= 1.1
        y *= 2
        table.values[2] = 5
        return table(INSIDE), table(INSIDE, "linear")

    assert_same(f, KNOTS, VALUES)


def test_an_infinite_filling_survives_a_shift():
    assert_same(lambda a: ndimage.shift(a, [1, 1], order=1, cval=np.inf), IMAGE)


def test_a_plain_array_takes_a_tracked_filling():
    def f(c):
        blurred = ndimage.gaussian_filter(IMAGE, 1, mode="constant", cval=c)
        return blurred, signal.convolve2d(IMAGE, IMAGE[:2], fillvalue=c)

    assert_same(f, np.float64(2))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: ndimage.laplace(a, a),
        lambda a: ndimage.gaussian_laplace(a, 1, a),
        lambda a: ndimage.gaussian_gradient_magnitude(a, 1, a),
        lambda a: ndimage.shift(a, 0.3, a[::-1], order=1),
        lambda a: ndimage.correlate1d(a[::-1], [1, 2, 4], output=a),
        lambda a: ndimage.correlate1d(a, a[0], output=a),
        lambda a: ndimage.map_coordinates(IMAGE, a[:2], a[1, ::-1]),
    ],
)
def test_an_output_that_would_spoil_the_input_is_refused(call):
    with pytest.raises(rd.MissingRuleError, match="overwrite"):
        rd.gradient(lambda a: np.sum(call(a.copy())), IMAGE)


def test_an_output_may_be_the_input_where_scipy_allows_for_it():
    assert_same(lambda a: ndimage.shift(b := a.copy(), 0.3, b), IMAGE)
    assert_same(lambda a: ndimage.gaussian_filter((b := a.copy())[1:], 1, output=b[1:]), IMAGE)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_thin_plate_has_a_slope_at_a_site_but_no_curvature(rng):
    sites = rng.normal(size=(6, 2))
    fit = interpolate.RBFInterpolator(sites, rng.normal(size=6))

    def f(x):
        return fit(x[None])[0]

    assert_close(rd.gradient(f, sites[0]), central_differences(f, sites[0], 1e-5))
    with pytest.raises(rd.MissingRuleError, match="infinite slope"):
        rd.hessian(f, sites[0])
