"""Centre, mask, rotate and project a vector, and round the result to bytes."""
