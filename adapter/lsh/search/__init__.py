"""Rank the buckets, scan their sketches, and narrow the shortlist down to the answer."""
