"""All that needs torch. It runs in the user's Python, where we needn't be installed."""
