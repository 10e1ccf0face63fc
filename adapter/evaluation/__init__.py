"""Measure what a mask costs."""
