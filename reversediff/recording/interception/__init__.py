"""Running a copy of the user's bytecode, with hooks where NumPy's dispatch cannot reach."""
