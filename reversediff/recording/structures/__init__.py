"""Walking nested values: trees of inputs and results, and graphs of objects."""
