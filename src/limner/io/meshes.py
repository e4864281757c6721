"""Surfaces as STL and PLY. Their headers tell 3D Slicer that the coordinates are LPS."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from limner.core.errors import InputError, notices
from limner.core.grid import RAS_TO_LPS
from limner.core.limits import check_file_size
from limner.core.surface import Surface
from limner.io.files import PathName, has_suffix, reading

SUFFIXES = (".stl", ".ply")
MAX_BYTES = 1 << 30
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])


def read_surface(path: PathName) -> Surface:
    """Open STL or PLY, which is taken as LPS unless its header says ``SPACE=RAS``."""
    import trimesh

    with reading(path) as source, source.open("rb") as stream:
        if not has_suffix(source, *SUFFIXES):
            raise InputError("a surface's name ends in .stl or .ply")
        check_file_size(source, MAX_BYTES, "a surface")
        header = stream.read(4096).partition(b"end_header")[0]
        stream.seek(0)
        mesh: Any = trimesh.load_mesh(stream, source.suffix[1:].lower(), process=False, skip_materials=True)
        stored = mesh.metadata.get("_ply_raw", {})
        if not len(mesh.faces) or len(mesh.faces) < stored.get("face", {}).get("length", 0):
            raise InputError("it holds no triangles, or is cut short: export it again")
        vertices = np.array(mesh.vertices) * (RAS_TO_LPS if b"SPACE=RAS" in header else 1)
        labelled = "label" in stored.get("vertex", {}).get("properties", ())
        labels = np.ravel(stored["vertex"]["data"]["label"]).astype(np.int64) if labelled else None
        return Surface(vertices, np.array(mesh.faces), labels)


def write(path: Path, surface: Surface) -> None:
    path.write_bytes(_stl(surface) if has_suffix(path, ".stl") else _ply(surface))


def _stl(surface: Surface) -> bytes:
    if len(surface.parts()) > 1:
        notices.warning("STL holds every label's surface, but not which is which: .ply keeps that")
    facets = np.zeros(len(surface.triangles), _FACET)
    facets["corners"] = corners = surface.vertices[surface.triangles]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facets["normal"] = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    return b"limner SPACE=LPS".ljust(80) + struct.pack("<I", len(facets)) + facets.tobytes()


def _ply(surface: Surface) -> bytes:
    vertices = np.empty(len(surface.vertices), [("place", "<f4", 3), ("label", "<i4")])
    vertices["place"], vertices["label"] = surface.vertices, 1 if surface.labels is None else surface.labels
    faces = np.empty(len(surface.triangles), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, surface.triangles
    header = (
        f"ply\nformat binary_little_endian 1.0\ncomment SPACE=LPS\nelement vertex {len(vertices)}\n"
        "property float x\nproperty float y\nproperty float z\nproperty int label\n"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    return header.encode() + vertices.tobytes() + faces.tobytes()
