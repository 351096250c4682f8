"""Compares this tree's results with the base's, on the base's weights and inputs.

The base's process runs `record`, and afterwards this tree's runs `compare`.
"""
