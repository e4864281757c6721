"""VMTK's centrelines of a mask. Run by a Python that has the ``vmtk`` wheel: MASK.npz RESULT.npz."""

import sys
import time

import numpy as np
import vtk
from vmtk import vmtkscripts
from vtk.util import numpy_support

given = np.load(sys.argv[1])
image = vtk.vtkImageData()
image.SetDimensions(*given["mask"].shape[::-1])
image.SetSpacing(*given["spacing"])
image.SetOrigin(*given["origin"])
image.GetPointData().SetScalars(
    numpy_support.numpy_to_vtk(given["mask"].astype(np.float32).ravel(), deep=True)
)

start = time.perf_counter()
cubes = vmtkscripts.vmtkMarchingCubes()
cubes.Image, cubes.Level, cubes.Connectivity = image, 0.5, 1
cubes.Execute()
smoothing = vmtkscripts.vmtkSurfaceSmoothing()
smoothing.Surface, smoothing.NumberOfIterations, smoothing.PassBand = cubes.Surface, 30, 0.1
smoothing.Execute()
lines = vmtkscripts.vmtkCenterlines()
lines.Surface, lines.SeedSelectorName = smoothing.Surface, "pointlist"
lines.SourcePoints, lines.TargetPoints = given["source"].tolist(), given["targets"].ravel().tolist()
lines.Execute()
seconds = time.perf_counter() - start
np.savez(
    sys.argv[2],
    points=numpy_support.vtk_to_numpy(lines.Centerlines.GetPoints().GetData()),
    radii=numpy_support.vtk_to_numpy(
        lines.Centerlines.GetPointData().GetArray("MaximumInscribedSphereRadius")
    ),
    seconds=seconds,
)
