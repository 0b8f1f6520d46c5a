"""What `verify` returns."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfedit._terminal import printable


class OutputReport(NamedTuple):
    name: str
    max_error: float | None
    """The largest absolute difference; None for strings and for outputs that cannot be compared."""
    problem: str | None
    """How the two differ; None if they agree."""

    def __str__(self) -> str:
        error = "" if self.max_error is None else f"; largest error {self.max_error:.3g}"
        return printable(f"{self.name}: {self.problem or 'agrees'}{error}")


class Verification:
    """Truthy if every output agrees."""

    def __init__(self, outputs: Mapping[str, OutputReport], inputs: Mapping[str, Any], device: str) -> None:
        self.outputs = outputs
        self.inputs = inputs
        """The arrays that both models were fed."""
        self.device = device

    def __bool__(self) -> bool:
        return all(report.problem is None for report in self.outputs.values())

    def to_dict(self) -> dict[str, Any]:
        """For JSON, which has no infinity: such an error is None."""
        outputs = {
            name: {
                "agrees": problem is None,
                "max_error": error if error is not None and math.isfinite(error) else None,
                "problem": problem,
            }
            for name, error, problem in self.outputs.values()
        }
        return {"agrees": bool(self), "device": self.device, "outputs": outputs}

    def __str__(self) -> str:
        return "\n".join(map(str, self.outputs.values()))

    def __repr__(self) -> str:
        return f"<Verification: {' | '.join(map(str, self.outputs.values()))}>"
