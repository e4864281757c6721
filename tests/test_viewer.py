import re
import shutil
import threading

import numpy as np
import PIL.Image
import pytest
from scipy.spatial.transform import Rotation

import limner
from benchmarks.window import Window, virtual_screen
from tests import scenes

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ("Xvfb", "xdotool"))), reason="needs Xvfb, xdotool")


@pytest.fixture(scope="module")
def one_window():
    pytest.importorskip("napari")
    with virtual_screen():
        window = Window()
        yield window
        window.viewer.close()


@pytest.fixture
def window(one_window, tmp_path):
    yield one_window
    PIL.Image.fromarray(one_window.screen()).save(tmp_path / "window.png")
    one_window.viewer.layers.clear()


def oblique(array, spacing):
    """Stored sagittally and back to front, and turned by 15 degrees."""
    axes = Rotation.from_euler("zx", (15, 8), degrees=True).as_matrix() @ [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes * spacing, (30, -120, 400)])
    return limner.Image(array, limner.Grid(array.shape, affine))


def centres(grid):
    return grid.to_world(np.indices(grid.shape).reshape(grid.ndim, -1).T[:, ::-1]).reshape(*grid.shape, -1)


def dice(first, second):
    return 2 * np.sum((first > 0) & (second > 0)) / (np.count_nonzero(first) + np.count_nonzero(second))


def ball_scan(path, radius=20):
    grid = oblique(np.zeros((32, 64, 64)), (1, 1, 2)).grid
    middle = grid.to_world((32, 32, 16))
    inside = np.linalg.norm(centres(grid) - middle, axis=-1) < radius
    noise = np.random.default_rng(0).normal(0, 8, grid.shape)
    limner.write(path, limner.Image((120 * inside + noise).astype(np.int16), grid))
    return grid, middle, inside


def choose(monkeypatch, method, answer):
    monkeypatch.setattr(f"limner.viewer.panel.QFileDialog.{method}", lambda *_: answer)


def test_the_radiological_way_up_in_true_proportions(window, tmp_path):
    """A ball towards the patient's left, front and head, found in the screen's own pixels."""
    grid = oblique(np.zeros((40, 80, 80)), (1, 1, 2)).grid
    ball = grid.to_world((40, 40, 20)) + np.array([20, -20, 20])
    inside = np.linalg.norm(centres(grid) - ball, axis=-1) < 9
    limner.write(tmp_path / "scan.nrrd", limner.Image(inside.astype(np.int16) * 900 - 300, grid))
    window.open(tmp_path / "scan.nrrd")
    canvas = window.viewer.window._qt_viewer.canvas.native
    middle = canvas.mapToGlobal(canvas.rect().center())
    views = {"Axial": (1, "LARP"), "Coronal": (1, "LSRI"), "Sagittal": (-1, "PSAI"), "3D": (1, "LSRI")}
    for plane, (side, letters) in views.items():
        window.press(plane)
        window.go_to(ball)
        near = window.screen()[middle.y() - 380 : middle.y() + 380, middle.x() - 380 : middle.x() + 380]
        rows, columns = np.nonzero(near.min(axis=-1) > 128)
        assert rows.mean() < 330 and side * (columns.mean() - 380) > 50, plane
        assert rows.std() == pytest.approx(columns.std(), rel=0.1), plane
        assert "".join(one.text for one in window.panel.bench.display.letters.values()) == letters
        found = np.array([middle.x() + columns.mean(), middle.y() + rows.mean()]) - 380
        assert np.abs(window.pixel(ball) - found).max() < 12, plane
        if plane != "3D":
            window.mouse("mousemove", *found.astype(int))
            under = re.search(r"LPS (\S+)", window.panel.where.text())[1].split(",")
            assert np.linalg.norm(np.array(under, float) - ball) < 1.3
    window.panel.bench.display.set_window("Lung", window.panel.bench.scan)
    assert list(window.viewer.layers[0].contrast_limits) == [-1350, 150]


def test_click_a_vessel_add_another_and_cut_one_off(window, tmp_path, monkeypatch):
    first, second = scenes.line((5, 10, 15), (55, 10, 15)), scenes.line((5, 30, 15), (55, 30, 15))
    scan = oblique(scenes.scan((first, 2.0, 400), (second, 1.3, 400)).array, 0.5)
    limner.write(tmp_path / "scan.nii.gz", scan)

    def place(*mm):
        return scan.grid.to_world(np.multiply(mm, 2))

    def tree():
        return window.viewer.layers["Centrelines"].metadata["content"]

    window.open(tmp_path / "scan.nii.gz")
    window.press("Vessels")
    window.press("Trace")
    window.go_to(place(8, 10, 15))
    assert "branch" in window.click(place(8, 10, 15))
    assert scenes.covered(scan.grid.to_world(2 * first), tree()) > 0.9
    assert np.median(window.panel.vessels.chart.branch.radii) == pytest.approx(2, abs=0.15)
    window.click(place(8, 30, 15))
    assert np.median(window.panel.vessels.chart.branch.radii) == pytest.approx(1.3, abs=0.15)
    whole = tree().length

    window.press("Cut off")
    window.click(place(30, 30, 15))
    assert whole - tree().length == pytest.approx(25, abs=3)
    window.press("Undo")
    assert tree().length == whole

    window.press("Trace")
    window.press("3D")
    window.viewer.scene.camera.set_view_direction((0, 0.5, 1), up_direction=(1, 0, 0))
    window.click(place(40, 10, 15))
    assert tree().length == whole and np.median(window.panel.vessels.chart.branch.radii) > 1.8
    window.press("Trace")

    for name in ("tree", "tree.vtp"):
        choose(monkeypatch, "getSaveFileName", (str(tmp_path / name), "(*)"))
        assert "Saved" in window.press("Save")
        assert limner.read_tree(tmp_path / name).length == pytest.approx(whole, rel=1e-3)


def test_paint_fill_jump_and_fill_again(window, tmp_path, monkeypatch):
    grid, middle, inside = ball_scan(tmp_path / "scan.nii.gz")
    window.open(tmp_path / "scan.nii.gz")
    window.press("Slices")
    assert "press Paint" in window.press("Fill")
    window.press("Paint")

    def paint(index):
        window.viewer.layers["Drawing"].brush_size = int(2 * np.sqrt(400 - (2 * (index - 16)) ** 2))
        window.click(grid.to_world((32, 32, index)))

    for index in (7, 16, 25):
        window.go_to(grid.to_world((32, 32, index)))
        paint(index)
    drawn = window.labels("Drawing").array
    assert np.flatnonzero(drawn.any(axis=(1, 2))).tolist() == [7, 16, 25]
    assert dice(drawn[16], inside[16]) > 0.95
    window.press("Fill")
    assert dice(window.labels("Filled").array, inside) > 0.93
    assert np.array_equal(window.labels("Drawing").array, drawn)

    suggested = int(window.press("Next slice").split()[-1])
    paint(suggested)  # on whichever slice is shown
    drawn = window.labels("Drawing").array
    assert set(np.flatnonzero(drawn.any(axis=(1, 2)))) == {7, 16, 25, suggested} != {7, 16, 25}
    window.press("Fill")
    assert np.array_equal(window.labels("Filled").array[suggested], drawn[suggested])

    # A result that is painted on has become a drawing.
    result = window.viewer.layers["Filled"]
    window.panel.bench.use(result, "erase")
    window.click(grid.to_world((32, 32, suggested)))
    mended = result.data.copy()
    window.viewer.layers.selection.active = window.viewer.layers["Drawing"]
    window.press("Fill")
    assert np.array_equal(result.data, mended) and len(window.viewer.layers) == 4

    window.viewer.layers.selection.active = window.viewer.layers[-1]
    for suffix in (".seg.nrrd", ".stl"):
        choose(monkeypatch, "getSaveFileName", (str(tmp_path / "ball"), f"Format (*{suffix})"))
        assert "Saved" in window.press("Save")
    assert limner.score(limner.read(tmp_path / "ball.seg.nrrd"), limner.Labels(inside * 1, grid)).dice > 0.93
    assert np.linalg.norm(limner.read_surface(tmp_path / "ball.stl").vertices.mean(axis=0) - middle) < 1
    choose(monkeypatch, "getSaveFileName", (str(tmp_path / "scan.nii.gz"), ""))
    assert "is an input" in window.press("Save")


def test_outline_a_frame_and_track(window, tmp_path):
    rows, columns = np.indices((96, 128))
    discs = np.array([np.hypot(rows - 48, columns - 40 - 3 * frame) < 18 for frame in range(12)])
    frames = (150 * discs + np.random.default_rng(0).normal(50, 8, discs.shape)).astype(np.uint8)
    limner.write(tmp_path / "clip.tif", limner.Sequence(frames, limner.Grid.regular((96, 128))))
    window.open(tmp_path / "clip.tif")
    window.press("Frames")
    window.press("Paint")
    window.viewer.dims.set_point(0, 4)
    window.viewer.layers["Drawing"].brush_size = 36
    window.click((52, 48))
    window.press("Track")
    assert min(map(dice, window.labels("Tracked").array, discs, strict=True)) > 0.9
    assert "Draw" in window.press("Next frame") and window.viewer.dims.point[0] != 4


def test_box_cut_and_correct(window, tmp_path):
    grid, middle, inside = ball_scan(tmp_path / "scan.nii.gz")
    window.open(tmp_path / "scan.nii.gz")
    window.press("Cut")
    window.press("Box")
    for index in (4, 28):
        window.go_to(grid.to_world((32, 32, index)))
        window.drag(*grid.to_world([(8, 8, index), (30, 30, index), (56, 56, index)]))
        assert ("is flat" in window.press("Cut")) == (index == 4)
    assert dice(window.labels("Cut").array, inside) > 0.97
    window.go_to(middle)
    window.press("Background")
    window.drag(middle, grid.to_world((40, 32, 16)))
    window.press("Cut")
    assert not window.labels("Cut").array[16, 32, 32:40].any()


def test_run_a_model(window, tmp_path, monkeypatch):
    from limner.phantoms.organs import abdomen

    scan, truth = abdomen(50)
    limner.write(tmp_path / "scan.nii", scan)
    window.open(tmp_path / "scan.nii")
    window.press("Model")
    choose(monkeypatch, "getOpenFileName", ("tests/models/slices.limner", ""))
    window.press("Open model")
    window.press("Segment")
    assert dice(window.labels("Segmented").array == 1, truth.array == 1) > 0.9


def test_the_window_answers_during_work_and_cancel_stops_it(window, tmp_path, monkeypatch):
    from limner.core.progress import announce

    stopped = threading.Event()

    def endless(*_, **__):
        try:
            while True:
                announce("Still at it", 1, 2)
                stopped.wait(0.01)
        finally:
            stopped.set()

    ball_scan(tmp_path / "scan.nii.gz")
    window.open(tmp_path / "scan.nii.gz")
    monkeypatch.setattr(limner, "vessels", endless)
    window.press("Vessels")
    window.press("Find coronaries", wait=False)
    said = []
    window.panel.bench.jobs.said.connect(lambda *words: said.append(words))
    window.settle(5, until=window.panel.bench.jobs.said)
    assert len(said) == 1 and said[0][1] == 50 and window.status.startswith("Still at it, ")
    assert window.press("Cancel") == "Cancelled" and stopped.wait(10)


def test_napari_opens_and_saves_through_the_plugin(window, tmp_path):
    from npe2 import PluginManager

    grid, middle, inside = ball_scan(tmp_path / "scan.nii.gz")
    limner.write(tmp_path / "ball.seg.nrrd", limner.Labels(inside * 7, grid))
    limner.write(tmp_path / "ball.ply", limner.Labels(inside * 7, grid))
    limner.write_points(tmp_path / "middle.mrk.json", middle)
    for name in ("scan.nii.gz", "ball.seg.nrrd", "ball.ply", "middle.mrk.json"):
        window.viewer.open(tmp_path / name, plugin="limner")
    assert [type(one).__name__ for one in window.viewer.layers] == ["Image", "Labels", "Surface", "Points"]
    window.viewer.layers[1].save(str(tmp_path / "again.nii.gz"), plugin="limner")
    again = limner.read(tmp_path / "again.nii.gz")
    assert np.array_equal(again.array, inside * 7) and np.allclose(again.grid.affine, grid.affine, atol=1e-4)

    assert PluginManager.instance().get_manifest("limner").contributions.widgets
    dock, panel = window.viewer.window.add_plugin_dock_widget("limner")
    assert panel.bench.scan is window.panel.bench.scan
    window.viewer.window.remove_dock_widget(dock)
