"""From a factory to copies of a model, its samples, and its values."""
