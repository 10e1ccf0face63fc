"""The largest sizes and values that an index takes."""

MAX_D = 16_384  # the scan adds up a sketch's estimate in 16 bits
MAX_NTOTAL = 10**9  # tables hold row numbers as int32, those of removed rows included
MAX_K = 2**24
MAX_LENGTH = 9e18  # the squared distance between two longer vectors can overflow float32
