"""Getting a function and its data to other processes, and keeping them current there."""
