"""`scipy.special`. Functions with the same domain share a row."""

import numpy as np
from scipy import special

from tests.cases import Case, positive, real, uniform, unit
from tests.cases.linalg import joined


def each(names, *leading):
    functions = [getattr(special, name) for name in names.split()]
    return lambda *values: joined(*(function(*leading, *values) for function in functions))


def signed_logsumexp(a, b):
    return np.multiply(*special.logsumexp(a, (0, 2), -b, keepdims=True, return_sign=True))


def of_complex(x, y):
    z = x + 1j * y
    results = joined(
        each("wofz erf erfc erfi erfcx dawsn ndtr gamma loggamma psi exp1 expi wrightomega")(z),
        each("jv yv iv kv kve hankel1 hankel2", 1.5)(z),
        each("spherical_jn spherical_kn", 1)(z),
        special.spherical_yn([0, 2], z, True),
        special.lambertw([z, y, -1 - y], [[0], [-1]]),
        special.wofz(x),
        special.hankel1(0, y),
    )
    return joined(results.real, results.imag)


CASES = {
    "gamma": Case(each("gamma gammaln loggamma rgamma psi factorial"), positive(3)),
    "gamma below zero": Case(each("gamma gammaln gammasgn rgamma psi"), uniform(-1.7, -1.3, 2)),
    "polygamma": Case(
        lambda x: joined(
            special.polygamma(2, x),
            special.polygamma([[0], [1]], x),
            special.zeta(2.5, x),
            special.multigammaln(x + 1, 3),
        ),
        uniform(1, 2, 2),
    ),
    "beta": Case(each("beta betaln poch binom comb"), uniform(3, 4, 2, 1), positive(2)),
    "incomplete gamma": Case(each("gammainc gammaincc chdtr chdtrc"), positive(2, 1), positive(2)),
    "incomplete beta": Case(each("betainc betaincc"), positive(2), positive(), unit(2)),
    "inverses": Case(
        lambda a, b, p: joined(
            each("gammaincinv gammainccinv stdtrit")(a + 1, p),
            each("betaincinv betainccinv")(a, b, p),
        ),
        positive(),
        positive(),
        unit(2),
    ),
    "stdtr and owens_t": Case(each("stdtr owens_t"), positive(2), real(2)),
    "error functions": Case(each("erf erfc erfcx erfi dawsn ndtr log_ndtr"), real(3)),
    "voigt": Case(special.voigt_profile, uniform(-15, 15, 20), positive(), unit()),
    "far tails": Case(
        lambda x: joined(each("erfcx dawsn")(x + 60) * 3600, special.log_ndtr(x - 40)), real(2)
    ),
    "of probabilities": Case(each("erfinv erfcinv ndtri logit ellipk ellipe"), unit(3)),
    "ndtri_exp": Case(special.ndtri_exp, uniform(-30, -1, 3)),
    "logistic": Case(each("expit log_expit"), real(4)),
    "entropies": Case(
        lambda x, y: joined(special.entr(x), each("xlogy xlog1py rel_entr kl_div")(x, y)),
        positive(2),
        positive(2),
    ),
    "elementary": Case(each("log1p expm1 cbrt exp2 exp10 cosm1 exprel expi exp1"), positive(2)),
    "box-cox": Case(
        lambda x, k: each("boxcox boxcox1p inv_boxcox inv_boxcox1p")(x, k * np.array([0.01, 1])),
        positive(),
        unit(),
    ),
    "huber": Case(each("huber pseudo_huber"), unit(), real(4)),
    "hypergeometric": Case(
        lambda x: special.hyp1f1(0.5, 2, x) + special.hyp2f1(1, 0.5, 3, x), unit(2)
    ),
    "bessel": Case(each("j0 j1 i0 i1 i0e i1e"), real(3)),
    "bessel of the second kind": Case(each("y0 y1 k0 k1 k0e k1e"), positive(2)),
    "bessel of any order": Case(
        lambda x: joined(each("jv yv iv ive kv kve", 1.5)(x), each("yn kn pdtr pdtrc", 2)(x)),
        uniform(1, 3, 2),
    ),
    "bessel by order": Case(each("jv yv iv ive kv kve"), real(), uniform(1, 3)),
    "several results": Case(
        lambda x, m: (
            joined(*special.sici(x), *special.shichi(x), *special.fresnel(x), *special.airy(x))
            * special.ellipj(3 * x, m)[2][0]
        ),
        positive(2),
        unit(),
    ),
    "transcendental": Case(
        lambda x: joined(
            each("spence wrightomega ellipkm1 sindg cosdg")(x),
            each("expn hyp0f1 powm1", 2)(x),
            special.hyperu(0.5, 1.5, x),
        ),
        positive(2),
    ),
    "elliptic": Case(
        lambda x, m: joined(
            each("ellipkinc ellipeinc elliprc")(3 * x, m),
            each("elliprf elliprd elliprg")(x[0], x[1], m),
            special.elliprj(x, 1, m, -m),
        ),
        positive(2),
        unit(),
    ),
    "logsumexp": Case(
        lambda a: joined(special.logsumexp(a), special.logsumexp(a, axis=1)), real(2, 3)
    ),
    "weighted logsumexp": Case(signed_logsumexp, real(2, 2, 2), positive(2)),
    "softmax": Case(
        lambda a: joined(special.softmax(a), special.softmax(a, 0), special.log_softmax(a, -1)),
        real(2, 3),
    ),
}

COMPOSED = {
    "complex": Case(of_complex, real(), uniform(0.8, 1.5)),
    "polynomials": Case(
        lambda a, x: joined(
            each("eval_legendre eval_hermite eval_chebyt", [[0], [3]])(x),
            special.eval_jacobi(3, a, 0.5, x),
            special.lpmv([[-1], [2]], [2, 4], a),
        ),
        unit(),
        real(2),
    ),
}

if hasattr(special, "sph_harm_y"):
    COMPOSED["harmonics"] = Case(
        lambda theta, phi: joined(
            np.imag(special.sph_harm_y([[1], [4]], [-1, 0, 3], theta, phi) * (1 + 2j)),
            special.sph_legendre_p(2, 1, -theta) + special.legendre_p(3, phi),
        ),
        positive(),
        real(),
    )
