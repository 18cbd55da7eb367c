"""The rows for NumPy's and `scipy.special`'s functions of each element."""

import math
from functools import partial

import mpmath as mp
import numpy as np
from scipy import special

from tests.accuracy import references as ref
from tests.accuracy.oracle import Held, Row, require


def signed(*sizes):
    return sorted({sign * size for size in sizes for sign in (-1, 1)})


NEAR_ONE = 1 - 2.0**-30
MODERATE = signed(0, 1e-10, 1e-4, 0.09, 0.3, 1, 2, 3, 5.1, 12.5, 18, 26, 40, 101, 700)
REAL = [*MODERATE, *signed(1e-100, 1e4, 1e8, 1e15, 1e100)]
NONZERO = [x for x in REAL if x]
POSITIVE = [x for x in REAL if x > 0] + [NEAR_ONE, 2 - NEAR_ONE]
FEW = signed(0, 1e-10, 0.3, 1, 2, 40, 1e8, 1e100)
UNIT = [0, 1e-100, 1e-10, 1e-3, 0.3, 0.5, 0.5 + 2.0**-30, 0.9, 0.999, NEAR_ONE, 1]
INSIDE_UNIT = UNIT[1:-1]
SHAPES = [1e-3, 0.5, 1, 2, 3, 7.3, 40, 1e3, 1e6]
GAMMA_ARGUMENTS = [*signed(0, 1e-10, 0.5, 1, 2, 2.5, 3, 7.3, 40), 1e3, 1e6, 1e10, 1e15]
GAMMA_POINTS = [0, 1e-100, 1e-10, 1e-3, 0.3, 1, 2, 8, 45, 300, 970, 1100, 0.999e6, 1.01e6]
EXPONENTS = signed(0, 1e-10, 1e-3, 0.5, 1, 2, 3, 20)
ORDERS = Held([0, 0.5, 1, 2, 2.5, 10, 50, -1, -0.3])
BESSEL_POINTS = [0, 1e-30, 1e-8, 1e-3, 0.3, 0.999, 1, 2, 12.5, 45, 101, 700, 1e4, 1e8]
BOTH_WAYS = signed(*BESSEL_POINTS)
DEGREES = [0.01, 0.5, 1, 2, 3, 7.3, 45, 1e3, 1e6, 1e10]

ROWS = {}


def add(module, name, exact, *axes, keep=None):
    label = f"{module.__name__.rpartition('.')[2]}.{name}"
    ROWS[label] = Row(getattr(module, name), exact, axes, keep, label)


for module in np, special:
    add(module, "exp2", lambda x: 2**x, MODERATE)
    add(module, "expm1", mp.expm1, MODERATE)
    add(module, "log1p", mp.log1p, [*REAL, -NEAR_ONE])
    add(module, "cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), REAL)
for name in ["sin", "cos", "tan"]:
    add(np, name, getattr(mp, name), [*MODERATE, 1e4, math.pi / 2, math.pi])
for name in ["exp", "sinh", "cosh", "tanh"]:
    add(np, name, getattr(mp, name), MODERATE)
for name in ["sqrt", "log", "log10"]:
    add(np, name, getattr(mp, name), POSITIVE)
for name in ["sin", "cos", "tanh"]:
    add(np, f"arc{name}", getattr(mp, f"a{name}"), signed(*UNIT))
add(np, "arctan", mp.atan, REAL)
add(np, "arcsinh", mp.asinh, REAL)
add(np, "arccosh", mp.acosh, POSITIVE)
add(np, "log2", lambda x: mp.log(x, 2), POSITIVE)
add(np, "negative", lambda x: -x, FEW)
add(np, "positive", lambda x: x, FEW)
add(np, "square", lambda x: x * x, REAL)
add(np, "reciprocal", lambda x: 1 / x, REAL)
add(np, "absolute", abs, NONZERO)
add(np, "fabs", abs, NONZERO)
for name in ["radians", "deg2rad"]:
    add(np, name, mp.radians, FEW)
for name in ["degrees", "rad2deg"]:
    add(np, name, mp.degrees, FEW)
for module in np, special:
    add(module, "sinc", mp.sincpi, [*MODERATE, 0.079, 0.08])
add(np, "i0", lambda x: mp.besseli(0, x), MODERATE)
add(np, "add", lambda x, y: x + y, MODERATE[::3], MODERATE[::3])
add(np, "subtract", lambda x, y: x - y, MODERATE[::3], MODERATE[::3])
add(np, "multiply", lambda x, y: x * y, FEW, FEW)
add(np, "divide", lambda x, y: x / y, FEW, FEW)
add(np, "power", ref.power, [0, *POSITIVE], EXPONENTS, keep=lambda x, y: x or y)
add(np, "float_power", lambda x, y: x**y, REAL, Held(signed(0, 1, 2, 3, 20)))
add(np, "hypot", mp.hypot, FEW, FEW, keep=lambda x, y: x or y)
add(np, "arctan2", mp.atan2, FEW, FEW, keep=lambda y, x: y or x > 0)
add(np, "ldexp", lambda x, n: x * 2**n, FEW, Held([-40, 0, 3]))
ROWS["numpy.ldexp"].function = lambda x, n: np.ldexp(x, n.astype(int))
add(np, "copysign", lambda x, y: abs(x) * mp.sign(y), NONZERO[::3], NONZERO[::3])
add(np, "remainder", mp.fmod, [0.3, -7.3, 1e8], [0.7, -2.1])
add(np, "fmod", lambda x, y: x - y * int(x / y), [0.3, -7.3, 1e8], [0.7, -2.1])
for name, choose in {"maximum": max, "fmax": max, "minimum": min, "fmin": min}.items():
    add(np, name, choose, FEW, FEW, keep=lambda x, y: x != y)
for name, base in {"logaddexp": mp.e, "logaddexp2": 2}.items():
    add(
        *(np, name),
        lambda x, y, base=base: max(x, y) + mp.log1p(base ** -abs(x - y)) / mp.log(base),
        *(FEW[1:-1], FEW[1:-1]),
    )


# The gamma and beta functions.


def _poch(z, m):
    return mp.gammaprod([z + m], [z])


def _is_pole(x):
    return x <= 0 and x == int(x)


add(special, "gamma", mp.gamma, GAMMA_ARGUMENTS)
add(special, "factorial", mp.factorial, [0, *POSITIVE[1:14]])
add(special, "rgamma", mp.rgamma, GAMMA_ARGUMENTS)
add(special, "gammaln", lambda x: mp.re(mp.loggamma(x)), [*GAMMA_ARGUMENTS, 1e-100, 1e100])
add(special, "loggamma", mp.loggamma, POSITIVE)
add(special, "psi", mp.digamma, [*GAMMA_ARGUMENTS, 1e-50, 1e100])
add(special, "polygamma", lambda n, x: mp.psi(int(n), x), Held([0, 1, 2, 5]), GAMMA_ARGUMENTS)
add(special, "zeta", mp.zeta, Held([1.5, 2, 7]), SHAPES)
add(special, "multigammaln", None, [1.001, 2, 7.3, 1e10])
ROWS["special.multigammaln"].function = lambda a: special.multigammaln(a, 3)
ROWS["special.multigammaln"].exact = lambda a: (
    1.5 * mp.log(mp.pi) + sum(mp.loggamma(a - k / 2) for k in range(3))
)
# Where two poles meet, a ratio of gamma functions is smooth only along a whole second argument.
_TWO = GAMMA_ARGUMENTS, GAMMA_ARGUMENTS
add(special, "poch", _poch, *_TWO, keep=lambda z, m: not _is_pole(z + m))
ROWS["special.poch of a count"] = Row(special.poch, _poch, (GAMMA_ARGUMENTS, Held([0, 1, 2, 5])))
add(special, "binom", mp.binomial, *_TWO, keep=lambda n, k: not _is_pole(n + 1))
add(special, "comb", mp.binomial, [5, 7.3, 1e3, 1e10], [0, 1, 2.5, 4])
add(special, "beta", mp.beta, *_TWO, keep=lambda a, b: not _is_pole(a) and not _is_pole(b))
add(special, "betaln", ref.log_beta, *_TWO)

# Their incomplete forms, and Student's distribution.

for side, (name, inverse) in enumerate([("inc", "incinv"), ("incc", "inccinv")]):
    for family, tails, shapes, points in (
        ("gamma", ref.gamma_tails, [SHAPES], GAMMA_POINTS),
        ("beta", ref.beta_tails, [SHAPES, SHAPES], UNIT),
    ):

        def exact(*args, tails=tails, side=side):
            return tails(*args)[side]

        add(special, family + name, exact, *shapes, points)
        guess = getattr(special, family + inverse)
        shapes = [axis[1:-1] for axis in shapes]
        add(special, family + inverse, ref.inverse(exact, guess), *shapes, INSIDE_UNIT)
add(special, "chdtr", lambda df, x: ref.gamma_tails(df / 2, x / 2)[0], [1, 2, 4, 45], GAMMA_POINTS)
add(special, "chdtrc", lambda df, x: ref.gamma_tails(df / 2, x / 2)[1], [1, 2, 4, 45], GAMMA_POINTS)
add(special, "pdtr", lambda k, mu: ref.gamma_tails(k + 1, mu)[1], Held([0, 1, 2, 40]), GAMMA_POINTS)
add(
    special, "pdtrc", lambda k, mu: ref.gamma_tails(k + 1, mu)[0], Held([0, 1, 2, 40]), GAMMA_POINTS
)
add(
    *(special, "chdtri"),
    ref.inverse(lambda df, x: ref.gamma_tails(df / 2, x / 2)[1], special.chdtri),
    *([1, 4, 45], INSIDE_UNIT),
)


def _fisher(side, dfn, dfd, x):
    return ref.beta_tails(dfn / 2, dfd / 2, dfn * x / (dfn * x + dfd))[side]


_FEW_SHAPES = [0.5, 3, 40]
for side, suffix in enumerate(["", "c"]):
    add(special, f"fdtr{suffix}", partial(_fisher, side), _FEW_SHAPES, _FEW_SHAPES, SHAPES)
    add(
        *(special, f"gdtr{suffix}", lambda a, b, x, side=side: ref.gamma_tails(b, a * x)[side]),
        *[_FEW_SHAPES] * 3,
    )
add(
    *(special, "fdtri", ref.inverse(partial(_fisher, 0), special.fdtri)),
    *(_FEW_SHAPES, _FEW_SHAPES, [1e-10, 0.3, 0.999]),
)


def _stdtr(df, t):
    return ref.student_tails(df, t)[0]


add(special, "stdtr", _stdtr, DEGREES, signed(0, 1e-10, 1e-3, 0.3, 1, 2, 12.5, 30, 1e4, 1e15))
add(special, "stdtrit", ref.inverse(_stdtr, special.stdtrit), DEGREES[1:], INSIDE_UNIT)

# The error function and the normal distribution.


def _log_ndtr(x):
    return ref.log_of_first(ref.normal_tails(x))


def _erfcx(x):
    with mp.extradps(40):
        return mp.exp(x * x) * mp.erfc(x)


def _dawsn(x):
    with mp.extradps(40):
        return mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)


_FAR = [*MODERATE, *signed(7.5, 9, 14, 49, 51, 1e4, 1e8, 1e15)]
for name in ["erf", "erfc", "erfi"]:
    add(special, name, getattr(mp, name), MODERATE)
add(special, "erfcx", _erfcx, _FAR)
add(special, "dawsn", _dawsn, _FAR)
add(special, "erfinv", mp.erfinv, signed(*UNIT[:-1]))
add(special, "erfcinv", ref.inverse(mp.erfc, special.erfcinv), [*UNIT[1:], 1.5, 1 + NEAR_ONE])
add(special, "ndtr", mp.ncdf, MODERATE)
add(special, "log_ndtr", _log_ndtr, _FAR)
add(special, "ndtri", ref.inverse(mp.ncdf, special.ndtri), INSIDE_UNIT)
add(special, "ndtri_exp", ref.inverse(_log_ndtr, special.ndtri_exp), [x for x in _FAR if x < 0])
add(special, "owens_t", ref.owens_t, signed(0, 1e-10, 0.3, 1, 5.1), signed(0, 1e-10, 0.3, 2, 1e4))


def _voigt_profile(x, sigma, gamma):
    with mp.extradps(60):
        z = mp.mpc(gamma, -x) / (sigma * mp.sqrt(2))
        return mp.re(mp.exp(z * z) * mp.erfc(z)) / (sigma * mp.sqrt(2 * mp.pi))


_WIDTHS = [0, 1e-10, 0.3, 1, 9, 1e4]
add(special, "voigt_profile", _voigt_profile, [-2, 0.18, 5.1, 12.5, *_WIDTHS], [0.3, 1], _WIDTHS)

# Logistic functions, entropies, losses and transforms.


def _relative_entropy(x, y):
    require(x >= 0 and y > 0)
    return ref.xlogy(x, x / y)


def _huber(delta, r):
    return r * r / 2 if abs(r) <= delta else delta * (abs(r) - delta / 2)


def _boxcox(x, lmbda):
    return ref.boxcox(mp.log(x), lmbda) if x else (ref.power(x, lmbda) - 1) / lmbda


def _inverse_boxcox(y, lmbda):
    return ref.exp(ref.log_of_inverse_boxcox(y, lmbda))


_SIZES = [0, 1e-100, 1e-10, 0.3, NEAR_ONE, 1, 2, 40, 1e8, 1e100]
add(special, "expit", lambda x: 1 / (1 + mp.exp(-x)), MODERATE)
add(special, "log_expit", lambda x: -mp.log1p(mp.exp(-x)), MODERATE)
if hasattr(special, "softplus"):
    add(special, "softplus", lambda x: mp.log1p(mp.exp(x)), MODERATE)
add(special, "logit", lambda p: mp.log(p / (1 - p)), INSIDE_UNIT)
add(special, "exp10", lambda x: 10**x, MODERATE)
add(special, "powm1", mp.powm1, [1e-10, 0.3, 1, 2, 40], EXPONENTS)
add(special, "sindg", lambda x: mp.sinpi(x / 180), signed(0, 1e-10, 30, 90, 180, 1000))
add(special, "cosdg", lambda x: mp.cospi(x / 180), signed(0, 1e-10, 30, 90, 180, 1000))
add(special, "cosm1", lambda x: -2 * mp.sin(x / 2) ** 2, MODERATE)
add(special, "exprel", lambda x: ref.boxcox(1, x), [*MODERATE, 0.11, 0.49, 0.51, -1e4, -1e15])
add(special, "xlogy", lambda x, y: x * mp.log(y), FEW, _SIZES)
add(special, "xlog1py", lambda x, y: x * mp.log1p(y), FEW, [*_SIZES, -NEAR_ONE])
add(special, "entr", lambda x: -ref.xlogy(x, x), POSITIVE)
add(special, "rel_entr", _relative_entropy, _SIZES, _SIZES)
add(special, "kl_div", lambda x, y: _relative_entropy(x, y) - x + y, _SIZES, _SIZES)
add(special, "huber", _huber, [1e-9, 0.7, 3, 1e9], FEW)
add(special, "pseudo_huber", lambda d, r: d * r * r / (d + mp.hypot(d, r)), _SIZES[2:-1], FEW[1:-1])
add(special, "boxcox", _boxcox, _SIZES, EXPONENTS)
add(
    special,
    "boxcox1p",
    lambda x, lmbda: _boxcox(1 + x, lmbda),
    [-1, -0.5, 0, *_SIZES[2:]],
    EXPONENTS,
)
add(special, "inv_boxcox", _inverse_boxcox, FEW, EXPONENTS)
add(special, "inv_boxcox1p", lambda y, lmbda: _inverse_boxcox(y, lmbda) - 1, FEW[1:-1], EXPONENTS)

# Exponential and elliptic integrals, and hypergeometric functions.

_PARAMETERS = Held([-2, 0, 0.5, 1, 7.3])
_BELOW_ONE = [*UNIT[:-1], -1e-10, -0.3, -1, -2, -40, -1e8]
add(special, "expi", mp.ei, MODERATE)
add(special, "exp1", mp.e1, MODERATE)
add(special, "ellipk", mp.ellipk, _BELOW_ONE)
add(special, "ellipe", mp.ellipe, _BELOW_ONE)
add(special, "hyp1f1", mp.hyp1f1, _PARAMETERS, Held([0.7, 1, 3]), MODERATE[::2])
add(special, "hyp2f1", mp.hyp2f1, _PARAMETERS, Held([0.3]), Held([0.45, 3.1]), _BELOW_ONE)
add(special, "hyp0f1", mp.hyp0f1, Held([0.7, 1, 3]), MODERATE)
add(special, "hyperu", mp.hyperu, Held([-2, 0.5, 3.2]), Held([0.7, 2.5]), [0.3, 1, 5.1, 40])
add(special, "expn", mp.expint, Held([0, 1, 2, 7]), [x for x in MODERATE if x > 0])
add(special, "spence", lambda x: mp.re(mp.polylog(2, 1 - x)), [1e-10, 0.3, 1, 1.5, 40, 1e8])
add(special, "wrightomega", lambda x: mp.lambertw(mp.exp(x)), [*MODERATE, 1e8])
add(special, "ellipkm1", lambda p: mp.elliprf(0, p, 1), [1e-30, 1e-10, 0.3, 1, 2, 1e8])
_ANGLES = [-7.3, 0, 1e-10, 0.3, math.pi / 2, 2, 40]
_MODULI = [-40, 0, 1e-10, 0.3, 0.999]
add(special, "ellipkinc", mp.ellipf, _ANGLES, _MODULI)
add(special, "ellipeinc", mp.ellipe, _ANGLES, _MODULI)
_CARLSON = [1e-10, 0.3, 1, 1e4]
add(special, "elliprc", mp.elliprc, _CARLSON, [-2, *_CARLSON])
for name in ["elliprf", "elliprd", "elliprg"]:
    add(special, name, getattr(mp, name), _CARLSON, _CARLSON, _CARLSON)
add(special, "elliprj", mp.elliprj, _CARLSON, [0.3], [1, 2], _CARLSON)


def _add_results(name, exacts, *axes):
    for k, exact in enumerate(exacts):
        label = f"special.{name}" + (f" {k}" if k else "")
        ROWS[label] = Row(lambda *x, k=k: getattr(special, name)(*x)[k], exact, axes)


_add_results("sici", [mp.si, lambda x: mp.ci(abs(x))], MODERATE)
_add_results("shichi", [mp.shi, lambda x: mp.chi(abs(x))], MODERATE)
_add_results("fresnel", [mp.fresnels, mp.fresnelc], MODERATE[3:-3])
_add_results(
    "airy",
    [partial(f, derivative=k) for f in (mp.airyai, mp.airybi) for k in (0, 1)],
    MODERATE[2:-2],
)
_add_results(
    "ellipj",
    [partial(mp.ellipfun, kind) for kind in ("sn", "cn", "dn")],
    _ANGLES,
    [1e-3, 0.3, 0.999],
)

# Those whose results are complex.

for name, exact, *axes in (
    ("wofz", lambda x: _erfcx(-1j * x), _FAR),
    ("lambertw", mp.lambertw, [-0.36, *MODERATE, 1e100]),
    ("hankel1", mp.hankel1, Held([0, 2.5]), BESSEL_POINTS[3:9]),
    ("hankel2", mp.hankel2, Held([0, 2.5]), BESSEL_POINTS[3:9]),
):
    for suffix, part in {"": "real", " imag": "imag"}.items():
        ROWS[f"special.{name}{suffix}"] = Row(
            lambda *x, name=name, part=part: getattr(getattr(special, name)(*x), part),
            lambda *x, exact=exact, part=part: getattr(exact(*x), part),
            axes,
        )

# Orthogonal polynomials.

_DEGREES, _POINTS = Held([1, 2, 5, 12]), signed(0.09, 0.7, 1, 3)
for name, exact in {
    "legendre": mp.legendre,
    "sh_legendre": lambda n, x: mp.legendre(n, 2 * x - 1),
    "chebyt": mp.chebyt,
    "chebyu": mp.chebyu,
    "hermite": mp.hermite,
    "hermitenorm": lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n,
    "laguerre": lambda n, x: mp.laguerre(n, 0, x),
    "genlaguerre": mp.laguerre,
    "gegenbauer": mp.gegenbauer,
    "jacobi": mp.jacobi,
}.items():
    ufunc = getattr(special, f"eval_{name}")
    add(special, f"eval_{name}", exact, _DEGREES, *[[-0.3, 2.2]] * (ufunc.nin - 2), _POINTS)
    ROWS[f"special.eval_{name}"].function = lambda n, *x, f=ufunc: f(n.astype(int), *x)
add(
    *(special, "lpmv", lambda m, n, x: mp.legenp(int(n), int(m), x)),
    *(Held([-2, 0, 1]), Held([2, 5]), signed(0.09, 0.7, 0.999)),
)

# Bessel functions.


def _bessel(kind):
    function = getattr(mp, f"bessel{kind[0]}")

    def exact(v, x):
        require(x > 0 or (kind[0] in "ij" and (v >= 0 or v == int(v))))
        weight = {"ie": -abs(x), "ke": x}.get(kind, 0)
        return function(v, x) * mp.exp(weight)

    return exact


for kind in ["j", "y", "i", "k", "ie", "ke"]:
    exact = _bessel(kind)
    # The scaled I has a kink at zero.
    points = {"j": BOTH_WAYS, "i": BOTH_WAYS, "ie": [x for x in BOTH_WAYS if x]}.get(kind)
    points = points or BESSEL_POINTS[1:]
    for order in 0, 1:
        add(special, f"{kind[0]}{order}{kind[1:]}", lambda x, f=exact, v=order: f(v, x), points)
    add(special, f"{kind[0]}v{kind[1:]}", exact, ORDERS, [x for x in points if x > -3])
    ROWS[f"special.{kind[0]}v{kind[1:]} by order"] = Row(
        getattr(special, f"{kind[0]}v{kind[1:]}"),
        exact,
        ([-2.3, -0.3, 0.1, 0.5, 2.5, 10.2, 50.5], [1e-8, 1e-3, 0.3, 2, 12.5, 45, 700]),
    )
for kind in "jy":
    add(special, f"{kind}ve", _bessel(kind), ORDERS, BESSEL_POINTS[3:9])
add(special, "yn", _bessel("y"), Held([0, 1, 3]), BESSEL_POINTS[1:])
add(special, "kn", _bessel("k"), Held([0, 1, 3]), BESSEL_POINTS[1:])


def _spherical(kind):
    def exact(n, x):
        # The series has no root to be complex, so it holds at zero and below.
        if kind in "ji":
            series = mp.hyp0f1(n + 1.5, (x * x if kind == "i" else -x * x) / 4)
            return x ** int(n) / mp.fac2(2 * n + 1) * series
        return mp.sqrt(mp.pi / (2 * x)) * _bessel(kind)(n + 0.5, x)

    return exact


for kind in "jyik":
    points = BOTH_WAYS if kind in "ji" else BESSEL_POINTS[1:]
    add(special, f"spherical_{kind}n", _spherical(kind), Held([0, 1, 2, 10]), points)

# Sums of exponentials, as functions of each of their terms.


def _log_sum(*terms):
    *others, top = sorted(terms)
    return top + mp.log1p(sum(mp.exp(x - top) for x in others))


def _log_share(*terms):
    return -_log_sum(*(x - terms[0] for x in terms))


def _along_terms(function):
    return lambda *terms: np.reshape(function(np.stack(terms, -1), axis=-1), (len(terms[0]), -1))[
        :, 0
    ]


_SCORES = [-700, -40, -1, 0, 1e-10, 2, 20, 39, 101]
for name, exact in {
    "logsumexp": _log_sum,
    "log_softmax": _log_share,
    "softmax": lambda *terms: mp.exp(_log_share(*terms)),
}.items():
    add(special, name, exact, _SCORES, _SCORES, [0, -50])
    ROWS[f"special.{name}"].function = _along_terms(getattr(special, name))

for name, row in ROWS.items():
    row.name = name
