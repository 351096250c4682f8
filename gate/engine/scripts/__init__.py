"""A script's runs, and what it printed."""
