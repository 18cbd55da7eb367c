"""The numba kernels. They serve every tape, so they are compiled once and cached on disk."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from reversediff.primitives.core import Array
from reversediff.replay.opcodes import Opcode as Op


def _kernel(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """Compile during the import, which Ctrl-C does not reach, whatever state the cache is in."""

    def decorate(function: Callable[..., Any]) -> Any:
        with suppress(Exception):
            kernel = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
            try:
                kernel.compile(signature)
            except Exception:
                # Reading a damaged file can raise anything. This starts its index anew.
                kernel.recompile()
                kernel.compile(signature)
            return kernel
        # No folder can be written, so this process compiles for itself.
        return numba.njit(signature, nogil=True, error_model="numpy")(function)

    return decorate


def _accessors(kind: Any) -> tuple[Any, Any]:
    """Functions that load and store a value of this numba type at a raw address."""

    def pointer(context: Any, builder: Any, address: Any) -> Any:
        return builder.inttoptr(address, context.get_value_type(kind).as_pointer())

    def load(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(pointer(context, builder, args[0]))

        return kind(numba.int64), generate

    def store(typing_context: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            builder.store(args[1], pointer(context, builder, args[0]))
            return context.get_dummy_value()

        return numba.none(numba.int64, kind), generate

    return intrinsic(load), intrinsic(store)


load, store = _accessors(numba.float64)
load_single, store_single = _accessors(numba.float32)
load_flag, store_flag = _accessors(numba.uint8)
load_integer, _ = _accessors(numba.int64)


@intrinsic  # type: ignore[untyped-decorator]
def call_loop(typing_context: Any, function: Any, data: Any, a: Any, b: Any, c: Any) -> Any:
    """Run one of NumPy's inner loops once, on the doubles at these addresses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def on_the_stack(values: Any) -> Any:
            table = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, values))
            return builder.ptrtoint(table, cgutils.intp_t)

        one, eight = cgutils.intp_t(1), cgutils.intp_t(8)
        arguments = [*map(on_the_stack, (args[2:], [one], [eight] * 3)), args[1]]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.intp_t] * 4)
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), arguments)
        return context.get_dummy_value()

    return numba.none(*[numba.int64] * 5), generate


@numba.njit(inline="always", error_model="numpy")  # type: ignore[untyped-decorator]
def _compute(op: int, x: Any, y: Any) -> Any:
    if op == Op.add_ddd:
        return x + y
    if op == Op.subtract_ddd:
        return x - y
    if op == Op.multiply_ddd:
        return x * y
    if op in (Op.convert_dd, Op.stop_gradient_dd):
        return x
    if op == Op.square_dd:
        return x * x
    if op == Op.negative_dd:
        return -x
    if op == Op.divide_ddd:
        return x / y
    if op == Op.scale_ddd:
        return x * y if x != 0 and y != 0 else 0.0
    if op == Op.sqrt_dd:
        return np.sqrt(x)
    if op == Op.exp_dd:
        return np.exp(x)
    if op == Op.log_dd:
        return np.log(x)
    if op == Op.log1p_dd:
        return np.log1p(x)
    if op == Op.expm1_dd:
        return np.expm1(x)
    if op == Op.sin_dd:
        return np.sin(x)
    if op == Op.cos_dd:
        return np.cos(x)
    if op == Op.tanh_dd:
        return np.tanh(x)
    if op == Op.power_ddd:
        return np.power(x, y)
    if op == Op.absolute_dd:
        return np.abs(x)
    if op == Op.sign_dd:
        return np.sign(x)
    if op == Op.fmax_ddd:
        return np.fmax(x, y)
    if op == Op.fmin_ddd:
        return np.fmin(x, y)
    return np.maximum(x, y) if op == Op.maximum_ddd else np.minimum(x, y)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _compare(op: int, x: Any, y: Any) -> Any:
    if op == Op.less_ddb:
        return x < y
    if op == Op.less_equal_ddb:
        return x <= y
    if op == Op.greater_ddb:
        return x > y
    if op == Op.greater_equal_ddb:
        return x >= y
    if op == Op.isfinite_db:
        return np.isfinite(x)
    if op == Op.isnan_db:
        return np.isnan(x)
    return (x == y) == (op == Op.equal_ddb)


@_kernel("(int64[::1], int64[:, ::1], int64[:, ::1], int64)")
def run_scalars(opcodes: Array, addresses: Array, strides: Array, iterations: int) -> bool:
    """Run instructions `iterations` times. Returns False as soon as a guard fails.

    An instruction has the addresses of its result and three operands. The first two move on by
    their strides in every iteration, which is how a loop walks its sequences. In an instruction
    that NumPy runs, the last address is that of an `InnerLoop`.
    """
    for t in range(iterations):
        for i in range(len(opcodes)):
            op = opcodes[i]
            out = addresses[i, 0] + t * strides[i, 0]
            first = addresses[i, 1] + t * strides[i, 1]
            if op >= Op.guard_True_bb and op != Op.convert_df:
                if op == Op.convert_bb:
                    store_flag(out, load_flag(first))
                elif op == Op.convert_bd:
                    store(out, load_flag(first))
                elif op == Op.convert_fd:
                    store(out, load_single(first))
                elif op == Op.convert_ld:
                    store(out, load_integer(first))
                elif op >= Op.numpy_dd:
                    loop, second = addresses[i, 3], addresses[i, 2] if op == Op.numpy_ddd else out
                    call_loop(load_integer(loop), load_integer(loop + 8), first, second, out)
                elif op == Op.invert_bb:
                    store_flag(out, load_flag(first) == 0)
                elif op == Op.bitwise_and_bbb:
                    store_flag(out, load_flag(first) != 0 and load_flag(addresses[i, 2]) != 0)
                elif op == Op.bitwise_or_bbb:
                    store_flag(out, load_flag(first) != 0 or load_flag(addresses[i, 2]) != 0)
                elif (load_flag(first) != 0) != (op == Op.guard_True_bb):
                    return False
            elif op == Op.where_bddd:
                store(out, load(addresses[i, 2] if load_flag(first) else addresses[i, 3]))
            elif op == Op.convert_df:
                store_single(out, np.float32(load(first)))
            elif op >= Op.less_ddb:
                store_flag(out, _compare(op, load(first), load(addresses[i, 2])))
            else:
                store(out, _compute(op, load(first), load(addresses[i, 2])))
    return True


@_kernel("(float64[::1], float64[::1], int64[::1])")
def gather(out: Array, base: Array, positions: Array) -> None:
    for i in range(len(out)):
        out[i] = base[np.uint64(positions[i])]


@_kernel("(float64[::1], int64[::1], float64[::1])")
def scatter_add(out: Array, positions: Array, values: Array) -> None:
    for i in range(len(values)):
        out[np.uint64(positions[i])] += values[i]
