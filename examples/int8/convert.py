"""Two `convert` functions. They need `pip install torchao openvino`."""

import torch


def torchao_int8(model, samples):
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(model, Int8WeightOnlyConfig())
    return model


def openvino(model, samples):
    """`samples` holds each call's tuple or dict, for a converter that traces or calibrates."""
    import openvino  # it sends usage figures, unless CI=true or you have run `opt_in_out --opt_out`

    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "EXECUTION_MODE_HINT": "ACCURACY",  # or on some processors it lowers precision by itself
    }
    converted = openvino.convert_model(model, example_input=samples[0])
    compiled = openvino.Core().compile_model(converted, "CPU", settings)
    return lambda features: torch.from_numpy(compiled(features.numpy())[0])
