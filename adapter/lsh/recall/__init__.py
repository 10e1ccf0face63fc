"""Rehearse searches with stored rows, and turn the recall asked for into a plan."""
