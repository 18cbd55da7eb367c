"""Initial value problems, differentiated by forward sensitivities or an adjoint."""
