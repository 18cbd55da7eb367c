"""Ways in which taped reverse-mode differentiation goes wrong, each with the right answer.

Every expected value is a literal or a closed form. A docstring starts with the kind of fault.
"""
