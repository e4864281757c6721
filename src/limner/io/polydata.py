"""Vessel trees as VTK polydata."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from limner.core.arrays import Array
from limner.core.errors import InputError
from limner.core.grid import RAS_TO_LPS
from limner.core.tree import Branch, VesselTree

_RADIUS_ARRAYS = ("Radius", "MaximumInscribedSphereRadius")  # SlicerVMTK's name and VMTK's


def write_polydata(path: Path, tree: VesselTree) -> None:
    """A polyline per branch. Written here because VTK is too large to need for one small file."""

    def add(parent: ElementTree.Element, name: str, kind: str, values: Array, **extra: str) -> None:
        element = ElementTree.SubElement(parent, "DataArray", extra, type=kind, Name=name, format="ascii")
        element.text = " ".join(map(str, values.round(5).ravel().tolist()))

    count = len(tree.points)
    root = ElementTree.Element("VTKFile", type="PolyData", version="1.0", byte_order="LittleEndian")
    polydata = ElementTree.SubElement(root, "PolyData")
    space = np.frombuffer(b"LPS\0", np.uint8)  # VTK spells a string as its character codes
    add(ElementTree.SubElement(polydata, "FieldData"), "SPACE", "String", space, NumberOfTuples="1")
    piece = ElementTree.SubElement(polydata, "Piece", NumberOfPoints=str(count), NumberOfLines=str(len(tree)))
    point_data = ElementTree.SubElement(piece, "PointData", Scalars="Radius")
    inscribed = [np.empty(0), *(b.radii if b.inscribed is None else b.inscribed for b in tree)]
    add(point_data, "Radius", "Float64", tree.radii)
    add(point_data, "MaximumInscribedSphereRadius", "Float64", np.concatenate(inscribed))
    spreads = [branch.uncertainty for branch in tree if branch.uncertainty is not None]
    if spreads and len(spreads) == len(tree):
        add(point_data, "Uncertainty", "Float64", np.concatenate(spreads))
    cell_data = ElementTree.SubElement(piece, "CellData")
    add(cell_data, "Branch", "Int32", np.array([branch.id for branch in tree]))
    add(cell_data, "Parent", "Int32", np.array([branch.parent for branch in tree]))
    add(ElementTree.SubElement(piece, "Points"), "Points", "Float64", tree.points, NumberOfComponents="3")
    lines = ElementTree.SubElement(piece, "Lines")
    add(lines, "connectivity", "Int64", np.arange(count))
    add(lines, "offsets", "Int64", np.cumsum([len(branch.points) for branch in tree]))
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def read_polydata(path: Path) -> VesselTree:
    try:
        from vtkmodules.util.numpy_support import vtk_to_numpy
        from vtkmodules.vtkIOXML import vtkXMLPolyDataReader
    except ImportError as error:
        raise InputError("reading .vtp needs an extra: install limner with [vtk] or [all]") from error
    reader = vtkXMLPolyDataReader()
    reader.GlobalWarningDisplayOff()
    reader.SetFileName(str(path))
    reader.Update()
    data = reader.GetOutput()
    radius = next(filter(None, map(data.GetPointData().GetArray, _RADIUS_ARRAYS)), None)
    if not data.GetNumberOfLines() or radius is None:
        raise InputError(f"it holds no lines with a point array named {' or '.join(_RADIUS_ARRAYS)}")
    points, radii = (vtk_to_numpy(a).astype(np.float64) for a in (data.GetPoints().GetData(), radius))
    space = data.GetFieldData().GetAbstractArray("SPACE")
    if space is not None and space.GetValue(0) == "RAS":
        points *= RAS_TO_LPS
    cells = data.GetLines()
    lines = np.split(vtk_to_numpy(cells.GetConnectivityArray()), vtk_to_numpy(cells.GetOffsetsArray())[1:-1])
    ids, parents = (data.GetCellData().GetArray(name) for name in ("Branch", "Parent"))
    return VesselTree(
        tuple(
            Branch(
                int(ids.GetValue(n)) if ids else n,
                int(parents.GetValue(n)) if parents else -1,
                points[line],
                radii[line],
            )
            for n, line in enumerate(lines)
        )
    )
