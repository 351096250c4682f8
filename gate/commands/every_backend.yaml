# What `doctor` asks about where there is no spec.
devices:
  cpu:
    backends:
      eager: {}
      inductor: {}
      export: {}
      aotinductor: {optional: true}
      onnxruntime: {optional: true}
  cuda: {optional: true}
  xla: {optional: true, backends: [lazy, openxla]}
models: {any: {factory: "torch.nn:Identity"}}
