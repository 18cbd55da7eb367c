"""The values that the user's function sees while it is recorded."""
