"""Fit Michaelis-Menten kinetics by maximum likelihood, with standard errors.

The data are Treloar's (1974) reaction rates of an enzyme treated with puromycin, as tabulated
by Bates and Watts (1988).
"""

import numpy as np
from scipy.optimize import minimize

import reversediff as rd

concentration = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.10], 2)
rate = np.array([76, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200])


def negative_log_likelihood(log_parameters):
    top_rate, half_saturation, noise = np.exp(log_parameters)
    predicted = top_rate * concentration / (half_saturation + concentration)
    return np.sum(np.log(noise) + 0.5 * ((rate - predicted) / noise) ** 2)


tape = rd.GradientTape(negative_log_likelihood, (3,))
fit = minimize(tape.value_and_gradient, np.log([150, 0.1, 20]), jac=True)

estimates = np.exp(fit.x)
errors = estimates * np.sqrt(np.diag(np.linalg.inv(rd.hessian(negative_log_likelihood, fit.x))))
for name, estimate, error in zip(("Vmax", "K", "sigma"), estimates, errors, strict=True):
    print(f"{name:>5} = {estimate:.4g} +/- {error:.2g}")
print(f"{fit.nfev} gradients from {tape.stats.recordings} recording")
