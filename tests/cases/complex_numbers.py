"""Complex numbers between real inputs and real results."""

import cmath

import numpy as np
import scipy.fft
import scipy.linalg

from tests.cases import Case, real, uniform

WEIGHTS = np.array([1 + 2j, -0.5j, 3])


def parts(*values):
    return np.concatenate([np.ravel(part) for z in values for part in (np.real(z), np.imag(z))])


def of_complex(f, *shapes):
    """`f` takes a complex array of each shape, away from the axes, and gives one or several."""

    def function(*pairs):
        results = f(*((x[0] - 0.6 * (x[0] < 0.3)) + 1j * x[1] for x in pairs))
        return parts(*results) if isinstance(results, tuple | list) else parts(results)

    return Case(function, *(uniform(0.15, 0.9, 2, *shape) for shape in shapes))


def filled(a, b):
    matrix = np.zeros((2, 3), complex)
    matrix[0] = a
    matrix[1][1:] += b
    matrix.imag[1, 0] = a[0].real
    matrix.ravel()[0] *= 2j
    return matrix, np.array([[a[0], 1], [2.0, b * 1j]])


def in_python(x):
    z = complex(x[0], x[1])
    size, angle = cmath.polar(z * z + 1)
    return parts(
        cmath.exp(z) / z, cmath.rect(size, -angle), cmath.log(z, 3) ** 2, cmath.acos(2 + x[0])
    )


def skew(a):
    return np.array([[0.0, -2, 0], [2, 0, 0], [0, 0, 3]]) + a / 4


def spread(a):
    return a / 2 + np.eye(*a.shape) * np.arange(1, a.shape[1] + 1)


UFUNCS = "exp exp2 expm1 log log10 log1p sqrt sin cos tan sinh cosh tanh"
INVERSES = "arcsin arccos arctan arcsinh arccosh arctanh abs angle sign reciprocal"

CASES = {
    "arithmetic": of_complex(
        lambda a, b: (a * b - 1 / a + b / WEIGHTS, a**-3, a**b, 2**b), (3,), ()
    ),
    "elementary": of_complex(lambda z: [getattr(np, f)(z) for f in UFUNCS.split()], (2,)),
    "inverse": of_complex(lambda z: [getattr(np, f)(z) for f in INVERSES.split()], (2,)),
    "cmath": Case(in_python, uniform(0.5, 1, 2)),
    "emath": Case(lambda x: parts(np.emath.sqrt(-x), np.emath.log(x)), uniform(0.5, 1, 2)),
    "allocated and filled": of_complex(filled, (3,), ()),
    "moving": of_complex(
        lambda a: (
            np.concatenate([a.T, np.eye(3)])[::2],
            np.where(WEIGHTS.real > 0, a, 1j),
            np.triu(a),
        ),
        (3, 3),
    ),
    "reductions": of_complex(
        lambda a: (
            a.sum(0),
            a.mean(),
            a.prod(1),
            np.cumprod(a),
            a.var(0),
            np.linalg.norm(a),
            a.max(),
        ),
        (2, 3),
    ),
    "products": of_complex(
        lambda a, b: (a @ b, np.vdot(b, WEIGHTS), np.einsum("ij,j,k->ik", a, b, WEIGHTS)),
        (2, 3),
        (3,),
    ),
    "polynomials": of_complex(
        lambda a, z: (np.polyval(a, z), np.poly(a), np.convolve(a, a)), (3,), ()
    ),
    "solve and det": of_complex(
        lambda a, b: (
            np.linalg.solve(spread(a), b),
            np.linalg.det(spread(a)),
            np.linalg.det(a[1:, 1:]),
            *np.linalg.slogdet(spread(a)),
        ),
        (4, 4),
        (4,),
    ),
    "by embedding": of_complex(
        lambda a: (
            scipy.linalg.expm(a),
            np.linalg.cholesky(a + 3 * np.eye(2)),
            np.linalg.inv(spread(a)),
        ),
        (2, 2),
    ),
    "eig": of_complex(lambda a: tuple(np.linalg.eig(spread(a))), (3, 3)),
    "eig of a real matrix": Case(lambda a: parts(*np.linalg.eig(skew(a))), real(3, 3)),
    "roots": Case(lambda p: parts(np.sort(np.roots([1, *p]))), uniform(1, 1.2, 3)),
    "eigh": of_complex(lambda a: tuple(np.linalg.eigh(spread(a))), (3, 3)),
    "svd": of_complex(
        lambda a: (*np.linalg.svd(spread(a), False), np.linalg.svd(spread(a).T)[2][:2]), (3, 2)
    ),
    "fft": of_complex(
        lambda a: (
            np.fft.fft2(a, norm="ortho"),
            np.fft.ifft(a, 4, 0),
            np.fft.irfft(a),
            np.fft.hfft(a, 5),
        ),
        (2, 3),
    ),
    "rfft": Case(
        lambda x: parts(
            np.fft.rfftn(x, axes=(2, 1)), scipy.fft.rfft(x, 4, 0), scipy.fft.dct(x, norm="ortho")
        ),
        real(2, 2, 3),
    ),
}
