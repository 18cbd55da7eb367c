"""The special functions and their derivatives. Importing any of these loads SciPy."""
