"""Comparing one output of two runs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfedit._arrays import dtype_name
from tfedit.verification.report import OutputReport

INEXACT = ("float", "bfloat", "complex")


def compare(
    name: str, a: NDArray[Any] | None, b: NDArray[Any] | None, rtol: float, atol: float, equal_nan: bool
) -> OutputReport:
    if a is None or b is None:
        return OutputReport(name, None, f"missing from the {'first' if a is None else 'second'} model")
    dtype = dtype_name(a.dtype)
    if a.dtype != b.dtype:
        return OutputReport(name, None, f"the dtypes are {dtype} and {dtype_name(b.dtype)}")
    if a.shape != b.shape:
        return OutputReport(name, None, f"the shapes are {list(a.shape)} and {list(b.shape)}")
    a, b = a.ravel(), b.ravel()
    if not dtype.startswith(INEXACT):
        differs = a != b
        # Python's integers neither overflow nor round.
        errors = None if a.dtype == object else abs(a[differs].astype(object) - b[differs].astype(object))
        return OutputReport(name, None if errors is None else float(errors.max(initial=0)), _count(differs))

    a, b = (values.astype(np.complex128 if dtype.startswith("complex") else np.float64) for values in (a, b))
    both_nan = np.isnan(a) & np.isnan(b)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.where((a == b) | both_nan, 0, abs(a - b))
        errors[np.isnan(errors)] = np.inf
        problem = _count(np.isinf(errors) | (errors > atol + rtol * np.abs(a)))
    if (np.isnan(a) != np.isnan(b)).any():
        problem = f"{problem}, with NaN in one model only"
    elif not problem and both_nan.any() and not equal_nan:
        problem = (
            f"{both_nan.sum():,} of {a.size:,} values are NaN in both; give other inputs or allow equal NaNs"
        )
    return OutputReport(name, float(errors.max(initial=0)), problem)


def _count(differs: NDArray[Any]) -> str | None:
    return f"{differs.sum():,} of {differs.size:,} values differ" if differs.any() else None
