"""What the cost model and the code generator need to know of this processor."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

# In KiB, by level, for a system that does not tell.
_USUAL_CACHES = {1: 32, 2: 512}


@cache
def name_and_features() -> tuple[str, Any]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features()


def vector_lanes() -> int:
    """How many doubles a vector holds."""
    features = name_and_features()[1]
    return 8 if features.get("avx512vl") else 4 if features.get("avx") else 2


def vector_registers() -> int:
    """Only x86 before AVX-512 has so few as sixteen."""
    features = name_and_features()[1]
    return 16 if features.get("sse2") and not features.get("avx512vl") else 32


def has_fused_multiply_add() -> bool:
    """Only x86 lists this as a feature. Every other 64-bit processor has it."""
    features = name_and_features()[1]
    return bool(features.get("fma", True) or features.get("fma4"))


def cached_doubles(level: int) -> int:
    """How many fit in one core's data cache."""
    kibibytes = _USUAL_CACHES[level]
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with suppress(OSError):
            found, kind, size = (
                (folder / x).read_text().strip() for x in ("level", "type", "size")
            )
            if found == str(level) and kind != "Instruction":
                kibibytes = int(size.removesuffix("K")) or kibibytes
    return 128 * kibibytes
