"""greedy, as its manual runs it."""

import contextlib
import io
import tempfile

import limner
from limner.core.arrays import Array
from limner.core.threads import thread_count


def with_greedy(fixed: limner.Image, moving: limner.Image, labels: limner.Labels) -> Array:
    """The labels on the fixed grid, by an affine and then a deformable stage under local correlation."""
    from picsl_greedy import Greedy3D

    greedy, common = Greedy3D(), f"-threads {thread_count()} -V 0"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, one in (("fixed", fixed), ("moving", moving), ("labels", labels)):
            limner.write(f"{name}.nii", one)
        stages, quiet = f"{common} -i fixed.nii moving.nii -m NCC 2x2x2 -n 100x50x10", io.StringIO()
        for line in (
            f"{stages} -a -dof 12 -ia-image-centers -o affine.mat",
            f"{stages} -it affine.mat -o warp.nii",
            f"{common} -rf fixed.nii -ri LABEL 0.2vox -rm labels.nii moved.nii -r warp.nii affine.mat",
        ):
            greedy.execute(line, out=quiet, err=quiet)
        return limner.read_labels("moved.nii").array
