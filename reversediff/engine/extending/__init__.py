"""The instructions that stand for a recorded block."""
