"""The primitives of linear algebra."""
