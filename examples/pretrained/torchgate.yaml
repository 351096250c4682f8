baseline: baseline.csv

thresholds:
  speedup: 0.8 # compiling may not make a model much slower than eager

models:
  distilbert:
    factory: models.py:distilbert
    mode: [inference, training]
  resnet50:
    factory: models.py:resnet50
  distilgpt2:
    factory: models.py:distilgpt2
