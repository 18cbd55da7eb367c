"""Programs as graphs of primitives, with loops. Transforms and passes work on these."""
