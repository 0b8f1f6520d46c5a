"""Running two models in TensorFlow and comparing their outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfedit.errors import EditError
from tfedit.freezing import DEFAULT_SIGNATURE
from tfedit.graph import Path
from tfedit.verification.report import OutputReport, Verification

__all__ = ["OutputReport", "Verification", "verify"]

RTOL, ATOL = 1e-4, 1e-5


def verify(
    a: Any,
    b: Any,
    inputs: Mapping[str, Any] | Path | None = None,
    *,
    outputs: str | Iterable[str] | None = None,
    signature: str = DEFAULT_SIGNATURE,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int = 0,
    device: str = "CPU",
    rtol: float = RTOL,
    atol: float = ATOL,
    equal_nan: bool = False,
    allow_unsafe: bool = False,
) -> Verification:
    """Runs both models on the same inputs. The result is truthy if every output agrees.

    A model is a Graph, a ConcreteFunction or whatever `load` takes. Inputs and outputs are matched by
    signature key, or else by name. Those that `inputs`, a mapping or an `.npz` file, leaves out are
    random, with `shapes` where given. Floats agree within `atol + rtol * abs(a)`, and all else exactly.
    Ops that write files or call Python are refused without `allow_unsafe`.
    """
    from tfedit.tf.running import find_device, open_model, run
    from tfedit.verification.compare import compare
    from tfedit.verification.feeds import make_feeds
    from tfedit.verification.matching import match
    from tfedit.verification.safety import refuse_unsafe

    if not (rtol >= 0 and atol >= 0 and seed >= 0):
        raise EditError("rtol, atol and seed cannot be negative")
    models = open_model(a, "first", signature), open_model(b, "second", signature)
    wanted = [outputs] if isinstance(outputs, str) else outputs
    sides = match((models[0].graph, models[1].graph), signature, None if wanted is None else list(wanted))
    if not allow_unsafe:
        for model, side in zip(models, sides, strict=True):
            refuse_unsafe(model.graph, [*side.fetches(), *model.setup_ops(side.fetches())], model.label)
    place = find_device(device)
    feeds = make_feeds(sides, inputs, shapes or {}, seed)
    first, second = (
        run(model, side.fed(feeds), {key: name for key, name in side.outputs.items() if name}, place)
        for model, side in zip(models, sides, strict=True)
    )
    reports = (
        compare(key, first.get(key), second.get(key), rtol, atol, equal_nan) for key in sides[0].outputs
    )
    return Verification({report.name: report for report in reports}, feeds, place)
