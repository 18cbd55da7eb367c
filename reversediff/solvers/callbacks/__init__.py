"""The user's functions that solvers call, as graphs."""
