"""A library is an index file that knows its documents or photos, and can be brought up to date with their source.

Nothing here imports torch until something has to be encoded.
"""
