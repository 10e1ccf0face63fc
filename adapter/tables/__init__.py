"""The stored vectors and the hash tables over them. A change makes new objects and leaves the old ones valid."""
