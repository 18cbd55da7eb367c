"""Turning LLVM text into machine code for this processor."""

import os
import threading
import weakref
from functools import partial
from typing import Any

import llvmlite.binding as llvm

from reversediff.loading import Job, uninterrupted
from reversediff.native.host import name_and_features
from reversediff.native.llvm.long_blocks import with_short_blocks

# Optimising is superlinear in the length of straight-line code. Past this many lines it is skipped.
_LONGEST_OPTIMISED = 40_000

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

# A finaliser could run on the main thread, so each engine and context waits here to be freed.
_loaded: dict[weakref.ref["MachineCode"], tuple[Any, Any]] = {}
_unused: list[weakref.ref["MachineCode"]] = []


class MachineCode:
    """A compiled module. Once this object has gone, the next compilation frees it."""

    def __init__(self, text: str) -> None:
        # Ctrl-C reaches only the main thread, where it could leave llvmlite's own lock held.
        Job(partial(self._load, text)).result()

    def _load(self, text: str) -> None:
        with _lock:
            while _unused:
                # The engine must go before the context that its module lives in.
                for part in _loaded.pop(_unused.pop()):
                    part.close()
            self._engine, _ = _loaded[weakref.ref(self, _unused.append)] = _compile(text)

    def address_of(self, function: str) -> int:
        def address() -> int:
            with _lock:
                return int(self._engine.get_function_address(function))

        return uninterrupted(address)

    def function(self, name: str, prototype: Any) -> Any:
        """A ctypes function, which keeps this code alive."""
        function = prototype(self.address_of(name))
        function.code = self
        return function


def _compile(text: str) -> tuple[Any, Any]:
    """An engine that holds the module's machine code, and the context that it lives in."""
    is_optimised = text.count("\n") <= _LONGEST_OPTIMISED
    cpu, features = name_and_features()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=cpu, features=features.flatten(), opt=2 if is_optimised else 0, jit=True
    )
    # A context keeps every constant it has seen, so each module has its own.
    context = llvm.create_context()
    module = llvm.parse_assembly(with_short_blocks(text) if is_optimised else text, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    if is_optimised:
        _tidy(module, machine)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine, context


def _tidy(module: Any, machine: Any) -> None:
    """Move tiny arrays and accumulators into registers. The loops are already as they should be."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
