"""The special functions and their derivatives. Importing most of these loads SciPy."""
