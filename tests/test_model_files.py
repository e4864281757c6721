"""`tests/models` holds format 1 as release 0.1.0 wrote it, from phantoms. Never write those files again."""

import copy
import dataclasses
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

import limner
from limner.metrics.regions import dice
from limner.phantoms.organs import abdomen
from limner.phantoms.ventricles import CAVITY, ventricle
from tests.test_shapes import leaf_picture

STORED = Path(__file__).parent / "models"


def use(kind, model):
    """The Dice of the model's work on a new phantom."""
    if kind == "slices":
        scan, truth = abdomen(50, (6, 6, 6))
        return dice(limner.segment(scan, model).labels.array == 1, truth.array == 1)
    if kind == "shape":
        picture, mask, _ = leaf_picture(100)
        return dice(limner.segment(picture, model).labels.array > 0, mask)
    frames, truth = ventricle(50, frames=8, modality="mr", spacing=1.5)
    cavity = truth.array == CAVITY
    result = limner.track(frames, {0: cavity[0], 3: cavity[3]}, model=model, method="sparse")
    return dice(result.labels.array > 0, cavity)


@pytest.mark.parametrize("kind", ["slices", "shape", "motion"])
def test_a_released_model_opens_whole_and_works(kind, tmp_path):
    model = limner.read_model(STORED / f"{kind}.limner")
    assert use(kind, model) > 0.9
    limner.write_model(tmp_path / "again.limner", model)
    with ZipFile(STORED / f"{kind}.limner") as old, ZipFile(tmp_path / "again.limner") as new:
        for name in filter(lambda name: name.endswith(".npy"), old.namelist()):
            assert np.array_equal(np.load(old.open(name)), np.load(new.open(name)))


def fields(value, path=()):
    """Every list, array and number of a model, by its path; and of each list, its first item's."""
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from fields(getattr(value, field.name), (*path, field.name))
        return
    yield path, value
    if isinstance(value, list):
        yield from fields(value[0], (*path, 0))


def spoiled(value):
    if isinstance(value, list):
        return [[], value[:-1], value * 12]
    if isinstance(value, np.ndarray):
        shapes = [
            value[:-1],
            value[..., :-1],
            value[:0],
            value.ravel(),
            value[..., None],
            value.flat[0] * np.ones(()),
        ]
        return [*shapes, value * 0, -value, value * 1e9, value * 1e-9, value.astype(np.int64)]
    return [0, -1, 10**9, 1e-9]


def changed(value, path, new):
    if not path:
        return new
    value, step = copy.copy(value), path[0]
    if isinstance(step, int):
        value[step] = changed(value[step], path[1:], new)
    else:
        vars(value)[step] = changed(getattr(value, step), path[1:], new)
    return value


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["slices", "shape", "motion"])
def test_a_model_with_any_part_spoiled_is_refused_or_harmless(kind):
    from limner.models.soundness import check_soundness

    model, crashes, refusals = limner.read_model(STORED / f"{kind}.limner"), [], 0
    for path, value in fields(model):
        for number, new in enumerate(spoiled(value)):
            bad = changed(model, path, new)
            try:
                if hasattr(bad, "surfaces"):
                    dataclasses.replace(bad.surfaces)
                check_soundness(bad)
            except ValueError, TypeError, IndexError:  # `read_model` words these
                refusals += 1
                continue
            try:
                with suppress(limner.InputError):
                    use(kind, bad)
            except Exception as error:
                crashes.append((path, number, error))
    assert refusals > 50 and crashes == []
