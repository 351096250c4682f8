
devices:
  cpu:
    backends:
      int8: {use: "convert.py:torchao_int8"}
      openvino: {use: "convert.py:openvino"}

models:
  classifier:
    factory: models.py:classifier
    # int8 is meant to differ. The question is whether it is still as good.
    quality: {data: "models.py:batches", score: "models.py:score", drop: 1%}
