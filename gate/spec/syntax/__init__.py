"""YAML to values that know their lines."""
