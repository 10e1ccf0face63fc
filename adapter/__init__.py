"""Fast embedding search at the recall you ask for."""
