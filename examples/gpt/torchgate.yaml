
devices:
  cpu:
    backends: [eager] # or inductor

models:
  gpt:
    factory: models.py:gpt # its sample is the prompt
    mode: generation
    generation:
      step: models.py:step
