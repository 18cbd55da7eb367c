"""Ctrl-C while a slow dependency is first imported must leave the library usable."""

import pytest

from tests.processes import run_alone


@pytest.mark.parametrize("module", ["scipy.sparse._csr", "llvmlite.binding.targets"])
def test_an_interrupted_import_spoils_nothing(module):
    source = f"""
        import signal, sys

        class Interrupter:
            def find_spec(self, name, *rest):
                if name == {module!r}:
                    sys.meta_path.remove(self)
                    signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.meta_path.insert(0, Interrupter())
        for attempt in range(2):
            try:
                tape = rd.HessianTape(lambda x: x @ x, np.ones(1), sparse=True, compile=True)
                print(tape.hessian(np.ones(1)).data)
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert run_alone(source).split() == ["interrupted", "[2.]"]


def test_nothing_is_imported_late_where_ctrl_c_can_strike():
    source = """
        import math, sys, threading
        from reversediff.engine.programs import Tier
        from tests.support import on_tier

        class Witness:
            def find_spec(self, name, *rest):
                if threading.current_thread() is threading.main_thread():
                    print(name)

        def f(x):
            total = np.linalg.cholesky(np.diag(x))[1, 1] + np.i0(x[0]) + math.lgamma(x[1])
            for k in range(60):
                total = total * x[0] if k * k % 7 > 1 else total + np.sin(x[k % 3])
            return total

        sys.meta_path.insert(0, Witness())
        x = np.ones(3)
        rd.hessian(f, x, sparse=True)
        tape = on_tier(Tier.KERNELS)(rd.GradientTape(f, x))
        tape.gradient(x)
        tape = rd.compile(tape)
        tape.batch(np.ones((2, 3)))
        assert tape.native
    """
    assert run_alone(source).split() == []
