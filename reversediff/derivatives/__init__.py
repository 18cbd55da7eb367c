"""Reverse mode, forward mode and batching, all driven by the primitives' rules."""
