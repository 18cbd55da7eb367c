"""What SciPy's solvers are given in place of finite differences."""
