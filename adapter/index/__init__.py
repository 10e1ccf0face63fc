"""The index classes: FAISS's interface over the tables."""
