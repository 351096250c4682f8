"""Hides part of an attention mask, since a mask of all ones can't show whether a model obeys it."""

import torch

# The shortest row that has a middle: one position to hide, and one on either side of it.
_MIN_LENGTH = 3


def hide_part(mask: torch.Tensor) -> bool:
    """Zeroes the middle of the last row of a mask that hides nothing. Returns whether it did.

    Padding at either end would not do: a causal model never looks at the right, and has nothing
    else to look at on the left.
    """
    if mask.dim() != 2 or not mask.numel():
        return False
    length = mask.size(1)
    if length < _MIN_LENGTH or not bool((mask == 1).all()):
        return False
    start = length // 3
    width = max(1, length // 4)
    mask.data = mask.detach().clone()
    mask.data[-1, start : start + width] = 0
    return True


def visible_part(tensor: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Returns an output with zeros at the hidden positions, where a model may return anything.

    The output's first axis must be the batch. Any other axis that is as long as the mask's rows is
    taken to be the sequence.
    """
    batch, length = mask.shape
    if tensor.dim() == 0 or len(tensor) != batch:
        return tensor
    for axis in range(1, tensor.dim()):
        if tensor.size(axis) == length:
            shape = [1] * tensor.dim()
            shape[0] = batch
            shape[axis] = length
            is_hidden = mask.cpu().reshape(shape) == 0
            tensor = tensor.masked_fill(is_hidden, 0)
    return tensor
