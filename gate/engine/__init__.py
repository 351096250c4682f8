"""Runs cases: schedules them, starts workers, and takes samples until each is decided."""
