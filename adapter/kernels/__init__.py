"""Compiled inner loops over plain arrays. They trust their input and check no bounds."""
