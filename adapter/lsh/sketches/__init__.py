"""Encode each row in one bit a dimension, and lay those sketches out by bucket."""
