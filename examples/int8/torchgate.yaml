version: 2

devices:
  cpu:
    backends:
      int8:
        use: quantize.py:convert
        outputs:
          output: {top_k: 1, agreement: 98%} # int8 is meant to differ, but not in its answers

models:
  classifier:
    factory: models.py:classifier
