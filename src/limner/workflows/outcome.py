"""What a command hands back, once its files are written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from limner.core.image import Image, Labels


@dataclass(frozen=True, eq=False)
class Outcome:
    #: For the terminal, and for a cohort's table.
    facts: Mapping[str, Any] = field(default_factory=dict)
    as_json: bool = False
    #: The exit status.
    status: int = 0
    #: Gives an image, and the labels on it if there are any. Only a cohort asks, for its thumbnail and sizes.
    scene: Callable[[], tuple[Image, Labels | None] | None] = lambda: None
