"""What researchers track with today, and plain interpolation."""

import numpy as np
from scipy import ndimage
from scipy.interpolate import make_interp_spline

from limner.core.arrays import Array, Bools


def dense_flow(frames: Array, first: Bools, *, grabcut: bool = False) -> Bools:
    """OpenCV's DIS flow carries the mask; GrabCut may then redraw it in a band around its edge."""
    import cv2

    estimator, masks = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM), [first]
    grey = [cv2.cvtColor(f, cv2.COLOR_RGB2GRAY) if f.ndim == 3 else f.astype(np.uint8) for f in frames]
    here, soft = np.indices(first.shape, np.float32)[::-1].transpose(1, 2, 0), first.astype(np.float32)
    for n in range(1, len(frames)):
        soft = cv2.remap(soft, here + estimator.calc(grey[n], grey[n - 1], None), None, cv2.INTER_LINEAR)
        if grabcut and (soft > 0.5).any():
            soft = _redrawn(frames[n], (soft > 0.5).astype(np.uint8))
        masks.append(soft > 0.5)
    return np.array(masks)


def _redrawn(frame: Array, mask: Array) -> Array:
    import cv2

    x, y, width, height = cv2.boundingRect(mask)
    crop, band = np.s_[max(y - 50, 0) : y + height + 50, max(x - 50, 0) : x + width + 50], np.ones((21, 21))
    marks = np.where(mask, cv2.GC_PR_FGD, cv2.GC_PR_BGD).astype(np.uint8)
    marks[cv2.dilate(mask, band) == 0], marks[cv2.erode(mask, band) > 0] = cv2.GC_BGD, cv2.GC_FGD
    cv2.setRNGSeed(0)
    cut = cv2.grabCut(frame[crop].copy(), marks[crop].copy(), None, None, None, 2, cv2.GC_INIT_WITH_MASK)[0]
    result = np.zeros(mask.shape, np.float32)
    result[crop] = cut & 1
    return result


def interpolated(keys: dict[int, Bools], length: int, degree: int) -> Bools:
    """Of distance maps, around the cycle. The first key is frame 0."""
    maps = [
        ndimage.distance_transform_edt(~mask) - ndimage.distance_transform_edt(mask) for mask in keys.values()
    ]
    periodic = "periodic" if degree > 1 else None
    return make_interp_spline([*keys, length], [*maps, maps[0]], degree, bc_type=periodic)(range(length)) < 0
