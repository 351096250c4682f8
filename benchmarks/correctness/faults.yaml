# On torch 2.13.0, every case here must fail.
devices:
  cpu:
    backends:
      inductor: {}
      onnxruntime: {}
      traced: {use: onnxruntime, exporter: torchscript}
models:
  argmin_transposed: {factory: "faults.py:argmin_transposed", backends: [inductor]}
  ring_buffer_shift: {factory: "faults.py:ring_buffer_shift", backends: [inductor]}
  std_tiny_scale: {factory: "faults.py:std_tiny_scale", backends: [inductor]}
  tiled_tail_overrun: {factory: "faults.py:tiled_tail_overrun", backends: [inductor]}
  int8_bmm_dtype: {factory: "faults.py:int8_bmm_dtype", backends: [inductor]}
  dropout_mutation_lost: {factory: "faults.py:dropout_mutation_lost", backends: [inductor]}
  ema_buffer_grad: {factory: "faults.py:ema_buffer_grad", backends: [inductor], mode: training}
  onnx_scatter_mean: {factory: "faults.py:onnx_scatter_mean", backends: [onnxruntime]}
  onnx_epsilon_dropped: {factory: "faults.py:onnx_epsilon_dropped", backends: [onnxruntime]}
  onnx_baked_branch: {factory: "faults.py:onnx_baked_branch", backends: [traced]}
