"""What the host leaves to LAPACK, NumPy and SciPy, written with loops and plain array steps."""
