"""Jacobians and Hessians: directions, sparsity and colouring."""
