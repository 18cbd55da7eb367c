"""How set-up grows with the length of a loop."""

import math

import numpy as np

import reversediff as rd


def pendulum(steps):
    """Damped only on the way forward, so that each step has a branch."""

    def f(x):
        angle, speed = x[0], 0.0
        for _ in range(steps):
            speed -= 1e-3 * (x[1] * math.sin(angle) + (x[2] * speed if speed > 0 else 0.0))
            angle += 1e-3 * speed
        return angle**2 + speed**2

    return f


class LongLoop:
    """Set-up is recording and compiling. Recording runs the loop once, natively if it is long."""

    params = ([10**3, 10**5, 10**6, 10**7],)
    param_names = ("steps",)

    def setup(self, steps):
        self.f, self.x = pendulum(steps), np.array([1.0, 2.0, 1e-4])
        # The compiler is loaded once for a whole process, which is no part of one tape's set-up.
        rd.GradientTape(np.sum, self.x, compile=True)

    def time_set_up(self, steps):
        rd.GradientTape(self.f, self.x, compile=True)

    def peakmem_first_gradient(self, steps):
        rd.GradientTape(self.f, self.x, compile=True).gradient(self.x)
