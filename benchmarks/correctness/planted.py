"""Deliberately wrong backends. Each takes a model and the fault's size, and returns a callable."""

import itertools

import torch


def logits_changed(change):
    def backend(model, size):
        calls = itertools.count(1)

        def wrong(*args, **kwargs):
            output = model(*args, **kwargs)
            logits = output["logits"].clone()
            changed = change(logits, size, next(calls))
            output["logits"] = logits if changed is None else changed
            return output

        return wrong

    backend.__name__ = change.__name__
    return backend


@logits_changed
def flipped_element(logits, size, call):
    logits.view(-1)[7] *= -1


@logits_changed
def one_element_off(logits, size, call):
    logits.view(-1)[7] += size * logits.detach().square().mean().sqrt()


@logits_changed
def output_scaled(logits, size, call):
    return logits * (1 + size)


@logits_changed
def tail_left_zero(logits, size, call):
    logits.view(-1)[-3:] = 0


@logits_changed
def batch_rows_swapped(logits, size, call):
    return logits.flip(0)


@logits_changed
def one_nan(logits, size, call):
    logits.view(-1)[7] = torch.nan


@logits_changed
def one_inf(logits, size, call):
    logits.view(-1)[7] = torch.inf


@logits_changed
def wrong_dtype(logits, size, call):
    return logits.double()


@logits_changed
def extra_axis(logits, size, call):
    return logits[None]


@logits_changed
def third_call_wrong(logits, size, call):
    return logits * (1 + size) if call == 3 else logits


def output_dropped(model, size):
    return lambda *args, **kwargs: {"loss": model(*args, **kwargs)["logits"].sum()}


def middle_layer(model):
    layers = [module for module in model.modules() if getattr(module, "weight", None) is not None]
    matrices = [module for module in layers if module.weight.dim() > 1]
    return matrices[len(matrices) // 2]


def one_activation_off(model, size):
    def hook(module, inputs, output):
        return output + size * output.roll(1, -1)

    middle_layer(model).register_forward_hook(hook)
    return model


def weights_rounded_to_bfloat16(model, size):
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16().to(parameter.dtype)
    return model


def after_each_call(change):
    def backend(model, size):
        def hook(module, args, kwargs, output):
            change(model, [*args, *kwargs.values()][0], size)

        model.register_forward_hook(hook, with_kwargs=True)
        return model

    backend.__name__ = change.__name__
    return backend


@after_each_call
def input_overwritten(model, first_input, size):
    first_input.data.view(-1)[0] = 1


@after_each_call
def buffer_left_wrong(model, first_input, size):
    next(model.buffers()).data.view(-1)[0] += 1


@after_each_call
def weights_decay(model, first_input, size):
    middle_layer(model).weight.data.mul_(1 - size)


def gradient_changed(change):
    def backend(model, size):
        def hook(weight):
            weight.grad = change(weight.grad, size)

        middle_layer(model).weight.register_post_accumulate_grad_hook(hook)
        return model

    backend.__name__ = change.__name__
    return backend


@gradient_changed
def gradient_scaled(gradient, size):
    return gradient * (1 + size)


@gradient_changed
def gradient_missing(gradient, size):
    return None


@gradient_changed
def gradient_row_lost(gradient, size):
    return gradient.index_fill(0, gradient.flatten(1).norm(dim=1).argmax(), 0)


def norm_gradient_zero(model, size):
    norm = next(m for m in model.modules() if "Norm" in type(m).__name__)
    norm.weight.register_hook(torch.zeros_like)
    return model


IN_INFERENCE = [
    flipped_element,
    one_element_off,
    output_scaled,
    tail_left_zero,
    batch_rows_swapped,
    one_nan,
    one_inf,
    wrong_dtype,
    extra_axis,
    output_dropped,
    third_call_wrong,
    one_activation_off,
    weights_rounded_to_bfloat16,
    input_overwritten,
    buffer_left_wrong,
]
IN_TRAINING = [
    weights_decay,
    gradient_scaled,
    gradient_missing,
    gradient_row_lost,
    norm_gradient_zero,
]
