"""From a real click until the result is drawn, in a window that the processor renders."""

from collections import defaultdict

import numpy as np

import limner
from benchmarks.aortas import AORTA, click_in
from benchmarks.data import DATA
from benchmarks.measuring import print_table, timed
from benchmarks.window import Window, virtual_screen

LIVER, SPLEEN = 6, 1


def _draw(window: Window, name: str, array: np.ndarray) -> None:
    window.viewer.layers[name].data = window.panel.bench.scan.stage.shown(array.astype(np.uint16)).copy()


def _steps(window: Window, path, truth: limner.Labels):
    """Each step's name and seconds."""
    grid = truth.grid
    yield "Open", timed(window.open, path)[1]

    window.press("Slices")
    window.press("Paint")
    liver = truth.array == LIVER
    keys = np.linspace(*np.flatnonzero(liver.any(axis=(1, 2)))[[0, -1]], 5).round()
    for title, drawn in {"Fill a liver": keys, "A sixth slice": [*keys, keys[2:4].mean().round()]}.items():
        _draw(window, "Drawing", liver * np.isin(np.arange(len(liver)), drawn)[:, None, None])
        yield title, timed(window.press, "Fill")[1]
    yield "Next slice", timed(window.press, "Next slice")[1]

    window.press("Cut")
    window.press("Box")
    spleen = np.argwhere(truth.array == SPLEEN)[:, ::-1]
    low, high = spleen.min(axis=0) - 2, spleen.max(axis=0) + 2
    for height in np.clip([low[2], high[2]], 0, grid.size[2] - 1):
        corners = grid.to_world([(*low[:2], height), (*(high[:2] - 3), height), (*high[:2], height)])
        window.go_to(corners[0])
        window.drag(*corners)
    yield "Cut a spleen from a box", timed(window.press, "Cut")[1]
    for press, place in {
        "Object": spleen.mean(axis=0),
        "Background": (*low[:2] + 3, spleen[:, 2].mean()),
    }.items():
        window.press(press)
        window.go_to(grid.to_world(place))
        window.click(grid.to_world(place))
        yield "A scribble", timed(window.press, "Cut")[1]

    window.press("Vessels")
    window.press("Trace")
    for title, share in {"Trace the aorta": 0.5, "Cut a branch off": 0.1}.items():
        point = click_in(truth.array == AORTA, grid, share)
        window.go_to(point)
        window.hover(point)
        window.settle(0.45)
        yield title, timed(lambda: (window.mouse("click", 1), window.wait()))[1]
        window.press("Cut off")


def viewer() -> None:
    seconds = defaultdict(list)
    with virtual_screen():
        window = Window()
        for number, path in enumerate(sorted((DATA / "abdomen-ct" / "images").iterdir())[:7]):
            for title, taken in _steps(
                window, path, limner.read_labels(path.parents[1] / "labels" / path.name)
            ):
                seconds[title] += [taken] * (number > 0)  # the first may compile
            window.viewer.layers.clear()
        window.viewer.close()
    print_table(
        {"Step": name, "Median, s": np.median(times), "Slowest": max(times)}
        for name, times in seconds.items()
    )


BENCHMARKS = {"viewer": viewer}
