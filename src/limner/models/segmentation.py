"""What `segment` returns, with any kind of model."""

from dataclasses import dataclass, field
from os import PathLike

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.core.image import Labels


@dataclass(frozen=True, eq=False)
class SegmentResult:
    labels: Labels
    #: For each label that was found, from 0 to 1: how like the model's shapes it is.
    likeness: dict[int, float]
    #: The model's labels that were not found.
    missing: list[int] = field(default_factory=list)
    #: With a shape model, where its points came to lie.
    points: Floats | None = None


def not_found(*, boxed: bool) -> InputError:
    advice = "check the box" if boxed else "if it is there, give a --box around it"
    return InputError(f"nothing in this scan looks like what the model knows: {advice}")


def wrong_model(given: object, kind: str) -> InputError:
    advice = "open it with limner.read_model" if isinstance(given, str | PathLike) else "this is another kind"
    return InputError(f"this takes a model from `train {kind}`: {advice}")
