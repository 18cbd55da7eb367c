"""One point's program as a series of launches: one for each large kernel, and one between them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from reversediff.native.ir.expressions import Buffer, Expr, Pool, Substitution, walk
from reversediff.native.ir.indices import Axis, Index
from reversediff.native.ir.statements import Kernel, Repeat, Statement, Store, is_scalar
from reversediff.portable.devices.sharing import shared


@dataclass(eq=False)
class Launch:
    """Statements for one work item, or else one kernel with a work item for each step of `axes`."""

    body: list[Statement]
    axes: Sequence[Axis] = ()


@dataclass(eq=False)
class HostLoop:
    """A loop that holds large kernels, and so is run by the host."""

    repeat: Repeat
    steps: list["Step"]


Step: TypeAlias = Launch | HostLoop


def steps_of(block: Sequence[Statement], pool: Pool) -> list[Step]:
    steps: list[Step] = []
    for step in itertools.chain.from_iterable(_parts(statement, pool) for statement in block):
        if steps and isinstance(last := steps[-1], Launch) and _is_serial(last, step):
            assert isinstance(step, Launch)
            last.body += step.body
        else:
            steps.append(step)
    _pass_scalars_on([step for step in steps if isinstance(step, Launch)], pool)
    return steps


def _is_serial(*steps: Step) -> bool:
    return all(isinstance(step, Launch) and not step.axes for step in steps)


def _parts(statement: Statement, pool: Pool) -> list[Step]:
    if isinstance(statement, Kernel):
        return [Launch([kernel], axes) for kernel, axes in shared(statement, pool)]
    assert isinstance(statement, Repeat)
    inner = steps_of(statement.body, pool)
    return [Launch([statement]) if _is_serial(*inner) else HostLoop(statement, inner)]


def _pass_scalars_on(launches: Sequence[Launch], pool: Pool) -> None:
    """Scalar statements share their values, which must pass through memory between launches."""
    owners: dict[Expr, Launch] = {}
    cells: dict[Expr, Buffer] = {}
    borrowed: list[dict[Expr, Expr]] = []
    for number, launch in enumerate(launches):
        roots = [root for part in launch.body if is_scalar(part) for root in part.roots]
        fresh = walk(roots, owners)
        used = dict.fromkeys([*roots, *(arg for expr in fresh for arg in expr.args)])
        borrowed.append({})
        for expr in used:
            if expr in owners and expr.op != "constant":
                if expr not in cells:
                    cells[expr] = Buffer(1, expr.dtype)
                    owners[expr].body.append(Kernel((), [Store(cells[expr], Index(), expr)]))
                # A version of its own keeps this load from being shared in its turn.
                borrowed[-1][expr] = pool.load(cells[expr], Index(), number)
        owners.update(dict.fromkeys(fresh, launch))
    for launch, given in zip(launches, borrowed, strict=True):
        loaded = Substitution(given=given)
        launch.body = [
            Kernel((), [store.substituted(loaded) for store in part.stores])
            if given and is_scalar(part)
            else part
            for part in launch.body
        ]


def launches(
    steps: Sequence[Step], loops: tuple[Repeat, ...] = ()
) -> Iterator[tuple[Launch, tuple[Repeat, ...]]]:
    """Each once, with the loops that it is inside."""
    for step in steps:
        if isinstance(step, Launch):
            yield step, loops
        else:
            yield from launches(step.steps, (*loops, step.repeat))


def as_statements(steps: Sequence[Step]) -> list[Statement]:
    found: list[Statement] = []
    for step in steps:
        if isinstance(step, Launch):
            found += step.body
        else:
            found.append(replace(step.repeat, body=as_statements(step.steps)))
    return found
