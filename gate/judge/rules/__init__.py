"""Each rule is a function from a case's evidence to findings."""
