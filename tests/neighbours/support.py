"""A simulator that no other library could trace, for each of them to differentiate."""

import math

import numpy as np

RATES, START = np.array([0.7, 0.2]), np.array([1.0, 0.5, 2.0])


def simulate(rates, start, steps=6):
    levels = np.zeros((steps, len(start)))
    level = start.copy()
    for step in range(steps):
        level = level * math.exp(-rates[0] * 0.1) + rates[1] * np.sin(level)
        if level[0] > 1.25:
            level[0] = 1.25
        levels[step] = level
    return levels


def loss(rates, start=START):
    return np.sum(simulate(rates, start) ** 2)
