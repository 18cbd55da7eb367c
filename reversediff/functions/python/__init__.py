"""Python's builtins and standard library, on tracked values."""
