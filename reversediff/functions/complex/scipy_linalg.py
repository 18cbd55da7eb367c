"""`scipy.linalg` with complex numbers, and its eigenvalues of any matrix."""

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from reversediff.functions.arguments import finite
from reversediff.functions.complex import linalg as ours
from reversediff.functions.complex.values import (
    RULES,
    as_value,
    for_complex,
    is_complex,
    joined,
    whole_parts,
)
from reversediff.functions.numpy.shaping import fresh
from reversediff.primitives.complex.pairs import Pair
from reversediff.primitives.composite import held
from reversediff.primitives.registry import call_implementation, implements, unsupported


def _checked(a: Any, check_finite: bool) -> Any:
    return finite(as_value(a)) if check_finite else as_value(a)


def _standard(a: Any, b: Any, check_finite: bool) -> Any:
    if b is not None:
        raise unsupported("scipy.linalg's eigenvalues", "the problem is a generalised one")
    return _checked(a, check_finite)


@for_complex(linalg.eigvals)
@implements(linalg.eigvals)
def eigvals(a: Any, b: Any = None, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return joined(ours.eigen(_standard(a, b, check_finite), for_values=True)[0])


@for_complex(linalg.eig)
@implements(linalg.eig)
def eig(
    a: Any,
    b: Any = None,
    *,
    right: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
) -> Any:
    if not right:
        return eigvals(a, b, check_finite=check_finite)
    values, vectors = ours.eigen(a := _standard(a, b, check_finite))
    is_real = not is_complex(a) and np.all(held(values.im) == 0)
    return joined(values), fresh(vectors.re) if is_real else joined(vectors)


@for_complex(linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    driver: str | None = None,
    check_finite: bool = True,
) -> Any:
    found = ours.hermitian_eigen(_standard(a, b, check_finite), lower=lower, driver=driver or "evr")
    return found[0] if eigvals_only else found


RULES[linalg.eigvalsh] = partial(eigh, eigvals_only=True)


@for_complex(linalg.solve)
def solve(
    a: Any,
    b: Any,
    *,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
) -> Any:
    a = _checked(a, check_finite)
    if assume_a in ("her", "hermitian", "pos", "positive definite"):
        a = joined(ours.hermitian(a, lower=lower))
    elif assume_a in ("sym", "symmetric"):
        a = np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
    elif assume_a not in (None, "gen", "general"):
        raise unsupported("scipy.linalg.solve", f"assume_a={assume_a!r} with complex numbers")
    if assume_a in ("pos", "positive definite"):
        return cho_solve((ours.cholesky(a), True), b, check_finite=check_finite)
    return np.linalg.solve(a, _checked(b, check_finite))


@for_complex(linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    """SciPy makes no promise about the other triangle."""
    return cholesky(a, lower, check_finite=check_finite), lower


@for_complex(linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    c, lower = c_and_lower
    factor = np.tril(_checked(c, check_finite) if lower else _checked(c, check_finite).conj().mT)
    return np.linalg.solve(factor.conj().mT, np.linalg.solve(factor, _checked(b, check_finite)))


@for_complex(linalg.solve_triangular)
def solve_triangular(a: Any, b: Any, *, lower: bool = False, check_finite: bool = True) -> Any:
    triangle = (np.tril if lower else np.triu)(_checked(a, check_finite))
    return np.linalg.solve(triangle, _checked(b, check_finite))


def _as_in_numpy(name: str) -> None:
    @for_complex(getattr(linalg, name))
    def rule(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
        return getattr(np.linalg, name)(_checked(a, check_finite))


for _name in ("inv", "det", "svdvals"):
    _as_in_numpy(_name)


@for_complex(linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, *, check_finite: bool = True
) -> Any:
    found = ours.svd(_checked(a, check_finite), full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


@for_complex(linalg.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return ours.norm(_checked(a, check_finite), ord, axis, keepdims)


@for_complex(linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return ours.cholesky(_checked(a, check_finite), upper=not lower)


def _by_real_rule(function: Any, *args: Any) -> Any:
    """SciPy's functions do not hand tracked values to us by themselves."""
    return call_implementation(function, args, {})


@for_complex(linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    parts = zip(*map(whole_parts, arrs), strict=True)
    return joined(Pair(*(_by_real_rule(linalg.block_diag, *blocks) for blocks in parts)))


RULES[linalg.expm] = lambda A: ours.by_embedding(partial(_by_real_rule, linalg.expm), A)
RULES[linalg.pinv] = lambda a: ours.by_embedding(partial(_by_real_rule, linalg.pinv), a)
