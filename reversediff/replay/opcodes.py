"""The scalar instructions that the numba kernel runs."""

from enum import IntEnum

# An opcode is named for its step and the dtype codes of its operands and result.
# The order matters: `run_scalars` tells the groups apart by comparing opcodes.
Opcode = IntEnum(
    "Opcode",
    """
    add_ddd subtract_ddd multiply_ddd convert_dd square_dd negative_dd divide_ddd scale_ddd
    sqrt_dd exp_dd log_dd log1p_dd expm1_dd sin_dd cos_dd tanh_dd power_ddd
    absolute_dd sign_dd stop_gradient_dd fmax_ddd fmin_ddd maximum_ddd minimum_ddd where_bddd
    less_ddb isfinite_db isnan_db
    less_equal_ddb greater_ddb greater_equal_ddb equal_ddb not_equal_ddb
    guard_True_bb guard_False_bb convert_bb convert_bd convert_fd convert_df convert_ld
    invert_bb bitwise_and_bbb bitwise_or_bbb
    numpy_dd numpy_ddd
    """,
)
