baseline: baseline.csv

models:
  encoder:
    factory: models.py:encoder
  ranker:
    factory: models.py:ranker
    params: {batch_size: 16}
