"""The compiled executor: a graph lowered to loops, and run as one native call."""
