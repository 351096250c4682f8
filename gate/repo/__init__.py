"""The user's repository: the base's tree, changed files and history."""
