"""All that knows about GitHub Actions and GitHub's API.

`inputs.py` declares and reads the action's inputs, `event.py` describes the workflow run, and
`commands.py` writes annotations and outputs. `comment.py` keeps a comment through `api.py`.
"""
