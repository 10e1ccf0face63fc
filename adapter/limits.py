"""The largest sizes and values that an index and a collection take."""

MAX_D = 16_384  # the scan adds up a sketch's estimate in 16 bits
MAX_NTOTAL = 10**9  # tables hold row numbers as int32, those of removed rows included
MAX_K = 2**24
MAX_LENGTH = 9e18  # the squared distance between two longer vectors can overflow float32

# Of a collection. Texts are measured in characters.
MAX_ID = 8192  # as long as the URLs that servers take
MAX_DOCUMENT = 100_000_000  # and as much metadata: at four bytes a character, both fit SQLite's row of 10^9 bytes
MAX_KEY = 1024
MAX_NESTING = 64  # of metadata, and of filters
MAX_CONDITIONS = 10_000  # in a filter
MAX_LISTED = 1_000_000  # values in a filter's lists
