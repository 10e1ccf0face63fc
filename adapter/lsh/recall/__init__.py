"""Rehearse searches against exact answers, and turn the recall asked for into a plan."""
