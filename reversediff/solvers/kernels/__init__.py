"""Machine code for the commonest solvers, which calls a compiled callback without Python."""
