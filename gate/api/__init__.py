"""The correctness checks as functions, for users' own tests. Import them from `gate`."""

from .differences import max_diff as max_diff
from .differences import measure_discrepancies as measure_discrepancies
from .inference import CorrectnessDynamicShapeError as CorrectnessDynamicShapeError
from .inference import CorrectnessTensorShapeError as CorrectnessTensorShapeError
from .inference import CorrectnessValueError as CorrectnessValueError
from .inference import GraphSpec as GraphSpec
from .inference import OutputSpec as OutputSpec
from .inference import (
    check_dynamic_shape_boundary_inference as check_dynamic_shape_boundary_inference,
)
from .inference import check_inference_output_correctness as check_inference_output_correctness
from .tolerance import ToleranceResult as ToleranceResult
from .tolerance import check_tolerance as check_tolerance
from .tolerance import write_tolerance_csv as write_tolerance_csv
