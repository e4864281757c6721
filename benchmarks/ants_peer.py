"""ANTs, as its manual runs it. Run by a Python that has ANTsPy: JOB CALLS.pickle RESULTS.pickle.

A scan is its array, origin, spacing and direction.
"""

import pickle
import sys
import time
from pathlib import Path

import ants
import numpy as np
from scipy import ndimage

type Scan = tuple[np.ndarray, tuple[float, ...], tuple[float, ...], np.ndarray]


def _image(scan: Scan, unit: float = 1.0) -> ants.ANTsImage:
    return ants.from_numpy((scan[0].T / unit).astype(np.float32), *scan[1:])


def _moved(*images: ants.ANTsImage) -> tuple[ants.ANTsImage, ants.ANTsImage]:
    fixed, moving, labels = images
    found = ants.registration(fixed, moving, "SyN")
    return found["warpedmovout"], ants.apply_transforms(fixed, labels, found["fwdtransforms"], "genericLabel")


def register(fixed: Scan, moving: Scan, labels: Scan) -> np.ndarray:
    """The labels on the fixed grid, by SyN."""
    return _moved(_image(fixed), _image(moving), _image(labels))[1].numpy().T


def atlas(scan: Scan, *atlases: Scan) -> np.ndarray:
    """SyN and joint label fusion, within three voxels of any atlas's labels. Scans and labels alternate."""
    # Its patches are compared by squared differences, so all scans are put on one scale.
    target, pairs = _image(scan, scan[0].mean()), zip(atlases[::2], atlases[1::2], strict=True)
    moved = [_moved(target, _image(one, one[0].mean()), _image(labels)) for one, labels in pairs]
    near = ndimage.binary_dilation(np.any([labels.numpy() > 0 for _, labels in moved], axis=0), iterations=3)
    fusion = ants.joint_label_fusion(
        target,
        target.new_image_like(near.astype(np.float32)),
        [image for image, _ in moved],
        label_list=[labels + 1 for _, labels in moved],  # 0 gets no vote
        rad=2,
    )
    return (fusion["segmentation"].numpy().T - 1).clip(0)


def atropos(scan: Scan, mask: Scan) -> np.ndarray:
    return (
        ants.atropos(_image(scan), _image(mask), "kmeans[3]", "[0.2,1x1x1]", "[5,0]")["segmentation"]
        .numpy()
        .T
    )


if __name__ == "__main__":
    job, runs = {one.__name__: one for one in (register, atlas, atropos)}[sys.argv[1]], []
    for call in pickle.loads(Path(sys.argv[2]).read_bytes()):
        start = time.perf_counter()
        runs.append((job(*call), time.perf_counter() - start))
    Path(sys.argv[3]).write_bytes(pickle.dumps(runs))
