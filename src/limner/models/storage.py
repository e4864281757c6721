"""Model files: a zip of one JSON description and ``.npy`` arrays. Nothing in one is ever run."""

import dataclasses
import json
import math
import typing
import zipfile
from typing import Any

import numpy as np

from limner.core.arrays import Array
from limner.core.errors import InputError
from limner.io.files import PathName, check_output, has_suffix, reading, staging
from limner.models.motion import MotionModel
from limner.models.organ import SliceModel
from limner.models.shape import ShapeModel
from limner.models.soundness import check_soundness

type Model = SliceModel | ShapeModel | MotionModel

FORMAT = 1
MAX_BYTES = 1 << 30
_KINDS = {"slices": SliceModel, "shape": ShapeModel, "motion": MotionModel}
_DESCRIPTION = "model.json"


def check_model_name(path: PathName) -> None:
    if not has_suffix(check_output(path, force=True), ".limner"):
        raise InputError(f"{path}: a model's name ends in .limner")


def write_model(path: PathName, model: Model, *, force: bool = False) -> None:
    """Save a model, whole or not at all. It holds no scan and no file name."""
    check_model_name(path)
    target, arrays = check_output(path, force=force), dict[str, Array]()
    kind = next(name for name, known in _KINDS.items() if isinstance(model, known))
    description = {"format": FORMAT, "kind": kind, "model": _described(model, "model", arrays)}
    with staging(target.parent) as scratch, zipfile.ZipFile(scratch / target.name, "w") as archive:
        archive.writestr(_entry(_DESCRIPTION), json.dumps(description, indent=1))
        for name, array in arrays.items():
            with archive.open(_entry(name), "w") as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def read_model(path: PathName) -> Model:
    """Open a ``.limner`` file."""
    with reading(path) as source:
        if not zipfile.is_zipfile(source):
            raise InputError("not a model, or one cut short: make one with `limner train`")
        with zipfile.ZipFile(source) as archive:
            if _DESCRIPTION not in archive.namelist():
                raise InputError("not a model: make one with `limner train`")
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"it unpacks to more than the limit of {MAX_BYTES >> 20} MB for a model")
            if archive.getinfo(_DESCRIPTION).file_size > MAX_BYTES >> 6:
                raise InputError(f"its description is over the limit of {MAX_BYTES >> 26} MB")
            description = json.loads(archive.read(_DESCRIPTION))
            if description["format"] > FORMAT or description["kind"] not in _KINDS:
                raise InputError("this model was made by a later limner: upgrade to use it")
            model: Model = _built(_KINDS[description["kind"]], description["model"], "model", archive)
            check_soundness(model)
            return model


def _entry(name: str) -> zipfile.ZipInfo:
    """With no date, so that equal models are equal files."""
    entry = zipfile.ZipInfo(name)
    entry.compress_type = zipfile.ZIP_DEFLATED
    return entry


def _described(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return {key: _described(getattr(value, key), f"{name}/{key}", arrays) for key in names}
    if isinstance(value, list):
        return [_described(item, f"{name}/{number}", arrays) for number, item in enumerate(value)]
    if isinstance(value, np.ndarray):
        arrays[f"{name}.npy"] = value
        return f"{name}.npy"
    return value.item() if isinstance(value, np.generic) else value


def _built(kind: Any, value: Any, name: str, archive: zipfile.ZipFile) -> Any:
    """The types come from limner's own classes, and each array is read from its own place, once."""
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(
            **{key: _built(hint, value[key], f"{name}/{key}", archive) for key, hint in hints.items()}
        )
    if typing.get_origin(kind) is list:
        (item_kind,) = typing.get_args(kind)
        return [_built(item_kind, item, f"{name}/{number}", archive) for number, item in enumerate(value)]
    if kind in (int, float):
        if not math.isfinite(value):
            raise ValueError(f"{name} is not a number")
        return kind(value)
    with archive.open(f"{name}.npy") as stream:
        try:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        except MemoryError:
            raise ValueError(f"{name} claims more than it holds") from None
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} does not hold numbers")
    return array
