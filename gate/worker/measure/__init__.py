"""Time, memory and counts."""
