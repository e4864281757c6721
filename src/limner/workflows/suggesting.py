"""``limner suggest``, for slices and for frames."""

from numpy.typing import ArrayLike

from limner.core.errors import InputError
from limner.core.image import Sequence
from limner.core.interop import ImageLike, as_data, as_image
from limner.methods.slices.suggest import Suggestion, key_slices
from limner.models.motion import MotionModel
from limner.models.organ import SliceModel

MAX_COUNT = 30


def suggest(
    image: ImageLike,
    *,
    labels: ImageLike | None = None,
    model: SliceModel | MotionModel | None = None,
    count: int | None = None,
    axis: str | None = None,
    box: ArrayLike | None = None,
    voxel: bool = False,
    seed: int = 0,
    spacing: ArrayLike | None = None,
) -> list[Suggestion]:
    """For each label, the key slices to draw first or, once some are drawn, the one that would help most.

    In a sequence, they are frames.

    Args:
        labels: What is drawn so far.
        model: From `train`. It is needed for the first slices.
        count: How many slices. By default, as many first ones as the model finds worthwhile, or one more.
        axis: ``x``, ``y`` or ``z``. By default, that of the drawn slices or of the training scans.
            ``t`` takes a volume's slices, or an array's first axis, as frames.
        box: Two corners around the organ, where the model does not find it unaided.
        spacing: The voxel size of NumPy arrays, x first.
    """
    if count is not None and not 1 <= count <= MAX_COUNT:
        raise InputError(f"the count must be from 1 to {MAX_COUNT}")
    if (
        axis != "t"
        and not isinstance(model, MotionModel)
        and not isinstance(as_data(image, spacing), Sequence)
    ):
        return key_slices(
            as_image(image, spacing), labels, model, count, axis=axis, box=box, voxel=voxel, seed=seed
        )
    if isinstance(model, SliceModel) or box is not None or axis not in (None, "t"):
        raise InputError("this is a sequence: for slices, pick one frame with --frame")
    from limner.methods.motion.clips import Clip
    from limner.methods.motion.suggest import key_frames

    chosen = key_frames(Clip.of(image, spacing), labels, model, count)
    return [Suggestion(label, "t", frames, []) for label, frames in chosen.items()]
