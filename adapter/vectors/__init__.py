"""The stored vectors, and everything about them that is exact: their scores, the best `k`, and range hits."""
