"""Points from CSV and from 3D Slicer's markups."""

import csv
import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.core.grid import RAS_TO_LPS
from limner.io.files import PathName, has_suffix, read_text, reading
from limner.io.tables import read_columns

_TO_LPS = {"LPS": np.ones(3), "1": np.ones(3), "RAS": RAS_TO_LPS, "0": RAS_TO_LPS}
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_MM_PER_UNIT = {"mm": 1.0, "um": 0.001}


def read_points(path: PathName) -> Floats:
    """Rows of LPS points from ``.mrk.json``, ``.fcsv``, or a table with columns x, y and perhaps z."""
    with reading(path) as source:
        text = read_text(source)
        if has_suffix(source, ".json"):
            points = _from_markups(text)
        elif has_suffix(source, ".fcsv"):
            points = _from_fiducials(text)
        else:
            return _from_table(text)
        if not points:
            raise InputError("it holds no placed point")
        if not np.isfinite(points).all():
            raise InputError("a point's position is not three numbers: place it again")
        return np.array(points)


def write_markups(path: Path, kind: str, markups: Mapping[str, Floats]) -> None:
    """Named lists of points as ``.mrk.json``. Their ``kind`` is Slicer's: Fiducial or Curve."""
    documents = [
        {
            "type": kind,
            "name": name,
            "coordinateSystem": "LPS",
            "coordinateUnits": "mm",
            "controlPoints": [
                {"id": str(n), "label": f"{name}-{n}", "position": point, "positionStatus": "defined"}
                for n, point in enumerate(np.pad(points, [(0, 0), (0, 3 - points.shape[1])]).tolist(), 1)
            ],
        }
        for name, points in markups.items()
    ]
    path.write_text(json.dumps({"@schema": _SCHEMA, "markups": documents}), encoding="utf-8")


def _from_table(text: str) -> Floats:
    # 3D Slicer's own CSV names its columns after the coordinate system.
    for names, scale in ((("r", "a", "s"), RAS_TO_LPS), (("l", "p", "s"), np.ones(3))):
        if re.search(r"(?im)^\W*label\W+{}\W+{}\W+{}\b".format(*names), text):
            return np.column_stack(list(read_columns(text, names).values())) * scale
    return np.column_stack(list(read_columns(text, ("x", "y"), ("z",)).values()))


def _to_lps(system: object) -> Floats:
    if str(system).upper() not in _TO_LPS:
        raise InputError(f"its coordinate system is {system!r}: save it in LPS or RAS")
    return _TO_LPS[str(system).upper()]


def _from_markups(text: str) -> list[Floats]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno} is not valid JSON ({error.msg}): save it again") from error
    if not isinstance(document, dict) or "markups" not in document:
        raise InputError('it has no "markups": save the points from 3D Slicer as .mrk.json, or use CSV')
    points = []
    for markup in document["markups"]:
        unit = markup.get("coordinateUnits", "mm")
        unit = unit[0] if isinstance(unit, list) else unit  # or a coded term: value, scheme, meaning
        if unit not in _MM_PER_UNIT:
            raise InputError(f"its unit is {unit!r}: save it in mm")
        scale = _to_lps(markup.get("coordinateSystem", "LPS")) * _MM_PER_UNIT[unit]
        for point in markup.get("controlPoints", []):
            if point.get("positionStatus", "defined") == "defined":
                points.append(np.array(point["position"], dtype=np.float64) * scale)
    return points


def _from_fiducials(text: str) -> list[Floats]:
    system = re.search(r"CoordinateSystem\s*=\s*(\w+)", text, re.IGNORECASE)
    scale = _to_lps(system[1] if system else "RAS")
    header = re.sub(r"(?im)^\W*columns\s*=\s*", "", text)
    if header == text:
        header = "id,x,y,z\n" + text
    lines = header.splitlines()
    # Slicer appends the position's status to each row without naming it; 2 means placed.
    rows = [row[:4] if len(row) < 15 or row[14].strip() in ("2", "") else [] for row in csv.reader(lines)]
    columns = read_columns("\n".join(",".join(row) for row in rows), ("x", "y", "z"))
    return list(np.column_stack(list(columns.values())) * scale)
