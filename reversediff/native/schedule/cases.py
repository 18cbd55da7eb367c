"""Real branches for a scalar loop whose iterations are masked.

A masked iteration is computed whether or not it is active, and each `select` waits for its mask.
So the body gets a copy for an idle iteration, and one for a usual one:

    alive = alive & (norm(x) > 1e-5)        if not alive:           pass
    x = select(alive, step(x), x)           elif norm(x) > 1e-5:    x = step(x)
                                            else:                   the body as it was

The processor predicts the tests, and need not wait for them. Every copy gives the same numbers.
Without this, the benchmark `saddle` takes five times as long.
"""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from reversediff.native.ir.expressions import Buffer, Expr, Load, safe_product, walk
from reversediff.native.ir.statements import Kernel, Repeat, Statement, Store
from reversediff.primitives.core import BOOL

# In cycles, where an operation waits for its operands.
_LATENCIES = {"div": 13, "sqrt": 20, "elementary": 50, "call": 80, "select": 4, "constant": 0}
_LATENCY, _AT_ONCE = 2.5, 3

# A copy must save more than a wrong prediction costs, and pay for its compiling.
_LEAST_SAVED, _MOST_TIME = 20, 0.6
_FEWEST_ITERATIONS, _LARGEST_BODY = 200, 1500
_MOST_MASKS = 6

_PASSING_NAN_ON = {"add", "sub", "mul", "div", "neg"}
_RELATIONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}


Outcomes: TypeAlias = dict[Expr, bool]


class Case(NamedTuple):
    test: Expr
    stores: list[Store]


@dataclass(eq=False)
class Cases(Kernel):
    """A scalar kernel, with quicker stores for some cases. The first whose test holds is taken."""

    cases: Sequence[Case] = ()


def with_cases(statements: Sequence[Statement], repeats: int = 1) -> Iterator[Statement]:
    for statement in statements:
        if isinstance(statement, Repeat):
            times = repeats * statement.counter.extent
            whole = _as_one_kernel(statement.body) if times >= _FEWEST_ITERATIONS else None
            if whole and (cases := _cases(whole.stores)):
                statement = replace(statement, body=[Cases((), whole.stores, cases=cases)])
            else:
                statement = replace(statement, body=list(with_cases(statement.body, times)))
        yield statement


def _as_one_kernel(body: Sequence[Statement]) -> Kernel | None:
    """The body, if it is scalar and reads nothing that it has stored."""
    stores: list[Store] = []
    known: set[Expr] = set()
    written: set[Buffer] = set()
    for kernel in body:
        if not isinstance(kernel, Kernel) or kernel.axes:
            return None
        known.update(fresh := walk(kernel.roots, known))
        if any(expr.op == "load" and expr.detail.buffer in written for expr in fresh):
            return None
        stores += kernel.stores
        written.update(store.buffer for store in kernel.stores)
    return Kernel((), stores) if len(known) <= _LARGEST_BODY else None


def _cases(stores: list[Store]) -> list[Case]:
    exprs = walk(store.value for store in stores)
    uses = Counter(expr.args[0] for expr in exprs if expr.op == "select")
    # A loop that can end early carries a flag, which stays true while its iterations are usual.
    flags = {
        part: store.value
        for store in stores
        if store.value.dtype == BOOL
        for part, is_true in _implied(store.value, True, {}).items()
        if is_true and _is_own_load(part, store)
    }
    masks = [*flags] or [mask for mask, _ in uses.most_common(_MOST_MASKS)]
    idle = {mask: _assuming(stores, _implied(mask, False, {})) for mask in masks}
    times = {mask: _cycles(case.stores, case.test) for mask, case in idle.items()}
    general = _cycles(stores)
    if not times or min(times.values()) > min(general - _LEAST_SAVED, _MOST_TIME * general):
        return []
    usual = _implied(mask := min(times, key=times.__getitem__), True, {})
    if mask in flags:
        # It may lie in an arm, whose mask is then true too.
        written = {store.buffer for store in stores}
        joined = (x for e in exprs if e.op == "and" and mask in e.args for x in e.args)
        usual |= {x: True for x in joined if x.op == "load" and x.detail.buffer not in written}
        usual = _implied(flags[mask], True, usual)
    return [idle[mask], _with_plain_products(_assuming(stores, usual))]


def _is_own_load(expr: Expr, store: Store) -> bool:
    load: Load = expr.detail
    return expr.op == "load" and (load.buffer, load.position) == store[:2]


def _implied(test: Expr, outcome: bool, known: Outcomes) -> Outcomes:
    """What is known, once a test is known to have this outcome too."""
    known = known | {test: outcome}
    found = [bool(x.detail) if x.op == "constant" else known.get(x) for x in test.args]
    parts: Outcomes = {}
    if test.op == ("and" if outcome else "or"):
        parts = dict.fromkeys(test.args, outcome)
    elif test.op in ("and", "or") and (not outcome) in found:
        parts = {test.args[1 - found.index(not outcome)]: outcome}
    elif test.op == "xor" and found[1] is not None:
        parts = {test.args[0]: outcome != found[1]}
    elif test.op == "select" and (not outcome) in found[1:]:
        arm = 3 - found.index(not outcome, 1)
        parts = {test.args[0]: arm == 1, test.args[arm]: outcome}
    for part, value in parts.items():
        known = known if part in known else _implied(part, value, known)
    return known


def _assuming(stores: Sequence[Store], known: Outcomes) -> Case:
    """Each of its tests assumes those before it, and so shares its work with the stores."""
    done: dict[Expr, Expr] = {}
    test = next(iter(known)).like(True)
    for expr in walk([*known, *(store.value for store in stores)]):
        done[expr] = found = _folded(expr, [done[arg] for arg in expr.args])
        if expr in known:
            check = found if known[expr] else _folded(~found, [found, found.like(True)])
            test, done[expr] = _folded(test & check, [test, check]), expr.like(known[expr])
    changed = (store._replace(value=done[store.value]) for store in stores)
    return Case(test, [store for store in changed if not _is_needless(store, stores)])


def _is_needless(store: Store, stores: Sequence[Store]) -> bool:
    """Whether it puts back what is there."""
    rivals = (s for s in stores if s.buffer is store.buffer and s.position.may_meet(store.position))
    return _is_own_load(store.value, store) and not store.combine and len(list(rivals)) == 1


def _chosen(expr: Expr, mask: Expr, arm: int) -> Expr:
    """An arm of a `select`, without the selects by the same mask that its operands are."""
    if expr.op == "select" and expr.args[0] is mask:
        return expr.args[arm]
    if expr.op != "compare":
        return expr
    return _folded(expr, [_chosen(arg, mask, arm) for arg in expr.args])


def _folded(expr: Expr, args: list[Expr]) -> Expr:
    """The operation on other arguments. Arithmetic on constants is left to the back end."""
    # A test is computed even where its assumptions fail, so what can trap keeps its own operands.
    if expr.op == "load" or (expr.op == "div" and expr.dtype.kind != "f") or not args:
        return expr
    constants = [arg.detail for arg in args if arg.op == "constant"]
    if expr.op == "select":
        return args[0].select(*(_chosen(args[arm], args[0], arm) for arm in (1, 2)))
    if expr.op == "compare" and len(constants) == 2:
        return expr.like(_RELATIONS[expr.detail](*constants))
    if expr.op == "neg" and constants:
        return expr.like(-constants[0])
    if expr.dtype == BOOL and expr.op in ("and", "or", "xor") and constants:
        constant, other = args if args[0].op == "constant" else args[::-1]
        if expr.op != "xor":
            return other if bool(constant.detail) == (expr.op == "and") else constant
        if len(constants) == 2:
            return expr.like(constants[0] ^ constants[1])
    return expr.pool.make(expr.op, expr.dtype, tuple(args), expr.detail)


def _with_plain_products(case: Case) -> Case:
    """A product in which zero beats infinity is the plain one, unless that is NaN.

    Arithmetic passes a NaN on, so the test looks only where such values meet anything else.
    Without this, the benchmark `particle` takes 1.5 times as long.
    """
    done: dict[Expr, Expr] = {}
    suspects: set[Expr] = set()
    for expr in walk([case.test, *(store.value for store in case.stores)]):
        args = [done[arg] for arg in expr.args]
        if _is_safe_product(expr):
            # The sum makes a zero positive, as the safe product's is.
            done[expr] = args[2].apply("add", 0)
            suspects.add(done[expr])
        else:
            done[expr] = _folded(expr, args)
            if expr.op in _PASSING_NAN_ON and not suspects.isdisjoint(args):
                suspects.add(done[expr])
    test, values = done[case.test], [done[store.value] for store in case.stores]
    met = (arg for expr in walk([test, *values]) if expr not in suspects for arg in expr.args)
    for expr in dict.fromkeys(x for x in (*met, *values) if x in suspects):
        test = test & expr.eq(expr)
    return Case(test, [store._replace(value=done[store.value]) for store in case.stores])


def _is_safe_product(expr: Expr) -> bool:
    if expr.op != "select" or expr.args[2].op != "mul" or expr.dtype.kind != "f":
        return False
    return expr is safe_product(*expr.args[2].args)


def _cycles(stores: Sequence[Store], *tests: Expr) -> float:
    """The longer of its chain from what the loop carries, and of its work."""
    written = {store.buffer for store in stores}
    ready: dict[Expr, float] = {}
    work, varying = float(len(stores)), set[Expr]()
    for expr in walk([*tests, *(store.value for store in stores)]):
        latency = _LATENCIES.get(expr.op, _LATENCY)
        if expr.op == "load" or not varying.isdisjoint(expr.args):
            varying.add(expr)
            work += latency / _LATENCY
        if expr.op == "load" and expr.detail.buffer in written:
            ready[expr] = 0
        elif waits := [ready[arg] for arg in expr.args if arg in ready]:
            ready[expr] = max(waits) + latency
    return max([work / _AT_ONCE, *(ready.get(store.value, 0) for store in stores)])
