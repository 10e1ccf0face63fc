"""Hash tables over the stored vectors.

An index knows them only through `protocol.py` and `kinds.py`. `textbook.py` is plain LSH. `fitted.py` is the default,
and has a folder for each of its stages.
"""
