"""Shows findings. Nothing here decides anything."""
