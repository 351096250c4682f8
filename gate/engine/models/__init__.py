"""A model's workers: its check, its duel, and the search for a fault's stage."""
