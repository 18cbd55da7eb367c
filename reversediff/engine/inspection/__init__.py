"""Finding where a program's time goes, and where its NaNs come from."""
