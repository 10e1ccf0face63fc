"""The index file: its container and its schema. `docs/file-format.md` describes both."""
