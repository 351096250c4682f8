import math

import pytest

from torchgate.units import amount, relative_size


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (3.5e-7, "1 part in 2.9 million"),
        (2e-5, "1 part in 50,000"),
        (3.5e-4, "0.035%"),
        (0.77, "77%"),
        (1340, "1,300 times their size"),
        (math.inf, "over 1,000 trillion times their size"),
        (0, "0%"),
    ],
)
def test_a_relative_error_has_no_exponent(error, text):
    assert relative_size(error) == text


def test_an_amount_is_rounded_before_its_unit_is_chosen():
    assert [amount(n) for n in (8.254, 1340.2, 999_999)] == ["8.25", "1,340", "1 million"]
