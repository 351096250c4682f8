"""`explain` and `bisect`."""
