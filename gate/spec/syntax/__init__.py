"""Reads YAML into checked values, and reports each fault with its line.

document.py    parses the text into nodes, and collects the faults
scalars.py     the kinds of single value, such as a number or a size
containers.py  the kinds of list and mapping
"""
