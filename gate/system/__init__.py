"""This machine's files, text, processes and Python modules."""
