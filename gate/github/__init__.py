"""All that knows about GitHub: inputs, events, workflow commands, the API and the comment."""
