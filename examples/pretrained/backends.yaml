# Needs `make setup-xla`, and transformers in both environments.

devices:
  cpu:
    backends: [inductor, aotinductor, onnxruntime]
  xla:
    python: ../../.venv-xla/bin/python
    backends: [lazy, openxla]

models:
  distilbert:
    factory: models.py:distilbert
  resnet50:
    factory: models.py:resnet50
