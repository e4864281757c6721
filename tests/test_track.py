import gc
import tracemalloc
from functools import cache

import numpy as np
import pytest

import limner
from benchmarks import motion, walkers
from limner import Grid, InputError, Sequence
from limner.methods.motion.measures import disc_volume
from limner.metrics.regions import dice
from limner.phantoms.ventricles import CAVITY, WALL, ventricle


@cache
def heart(seed=50, **options):
    return ventricle(seed, **{"spacing": 0.8, "frames": 20, **options})


@cache
def heart_model():
    frames, labels = zip(*(heart(seed, modality="mr", spacing=1.5) for seed in range(60, 66)), strict=True)
    return limner.train("motion", frames, labels, label=CAVITY).model


def scores(result, truth, label=1):
    return np.array([dice(a == label, b == label) for a, b in zip(result.labels.array, truth, strict=True)])


def scissors(frames=40, speed=3):
    """A trunk on two swinging legs."""
    rows, columns = np.indices((100, 200))
    masks = []
    for time in range(frames):
        x, y, swing = columns - 30 - speed * time, rows - 50, 0.5 * np.sin(time / 2)
        legs = [(np.abs(x - side * swing * y) < 4) & (y >= 0) & (y < 32) for side in (-1, 1)]
        masks.append((np.hypot(x / 8, (y + 14) / 20) < 1) | legs[0] | legs[1])
    return np.array(masks)


def noisy(masks):
    return np.where(masks, 80, 180) + np.random.default_rng(0).normal(0, 20, masks.shape)


@pytest.mark.parametrize("options", [{}, {"coherence": 0}, {"modality": "mr"}])
def test_one_frame_of_a_heartbeat_gives_the_rest(options):
    frames, truth = heart(**options)
    result = limner.track(frames, {0: truth.array[0]})
    assert result.cycle
    assert scores(result, truth.array).min() > 0.955
    assert scores(result, truth.array, WALL).min() > 0.92
    volumes = [disc_volume(mask == CAVITY, frames.grid) for mask in truth.array]
    beat = result.curves[CAVITY].beat
    assert beat.ejection_fraction == pytest.approx(1 - min(volumes) / max(volumes), abs=0.03)
    assert abs(beat.end_systole - np.argmin(volumes)) <= 1
    assert set(result.curves[CAVITY].status) == {"drawn", "tracked"}


def test_labels_that_touch_leave_no_gap():
    from scipy import ndimage

    frames, truth = heart()
    for labels in limner.track(frames, {0: truth.array[0], 9: truth.array[9]}).labels.array:
        assert (ndimage.binary_fill_holes(labels) & (labels == 0)).sum() <= 2


def test_thick_slices_of_a_beating_volume():
    frames, truth = heart(ndim=3, spacing=2.0, frames=10, modality="mr")
    grid = Grid.regular(frames.array[0, ::3].shape, (2, 2, 6))
    cavity = truth.array[:, ::3] == CAVITY
    result = limner.track(Sequence(frames.array[:, ::3], grid), {0: cavity[0]})
    volumes = cavity.sum(axis=(1, 2, 3))
    assert scores(result, cavity).min() > 0.94
    assert result.curves[1].beat.ejection_fraction == pytest.approx(
        1 - volumes.min() / volumes.max(), abs=0.04
    )
    assert result.curves[1].sizes[0] == pytest.approx(24 * volumes[0])


@pytest.mark.parametrize("method", ["auto", "figure", "adaptive", "stationary", "interpolate", "sparse"])
def test_drawn_frames_never_change(method):
    frames, truth = heart(modality="mr", spacing=1.5)
    drawn = np.zeros(truth.array.shape, np.int16)
    drawn[[3, 8, 9, 15]] = 2035 * (truth.array[[3, 8, 9, 15]] == CAVITY)
    drawn[8, 40, 40:46] = 0
    before = drawn.copy()
    result = limner.track(frames, drawn, method=method, model=heart_model())
    assert (result.labels.array[[3, 8, 9, 15]] == drawn[[3, 8, 9, 15]]).all()
    assert (drawn == before).all()
    assert scores(result, 2035 * (truth.array == CAVITY), 2035).mean() > 0.9


def test_a_label_drawn_on_fewer_frames_is_tracked_through_the_others():
    frames, truth = heart()
    result = limner.track(frames, {0: truth.array[0], 7: truth.array[7] * (truth.array[7] == CAVITY)})
    assert ((result.labels.array[7] == CAVITY) == (truth.array[7] == CAVITY)).all()
    assert scores(result, truth.array, WALL)[7] > 0.9


def test_key_frames_halve_the_error_of_interpolating():
    frames, truth = heart()
    cavity = truth.array == CAVITY
    keys = {n: cavity[n] for n in (0, 5, 10, 15)}
    ours = motion.contour_error(limner.track(frames, keys).labels.array, cavity, 1)
    for degree in (1, 3):
        assert ours < 0.6 * motion.contour_error(motion.peers.interpolated(keys, 20, degree), cavity, 1)


def test_the_sparse_model_beats_a_spline_without_the_images():
    frames, truth = heart(modality="mr", spacing=1.5)
    cavity = truth.array == CAVITY
    (suggestion,) = limner.suggest(frames, model=heart_model(), count=3)
    keys, blank = {n: cavity[n] for n in suggestion.slices}, Sequence(0 * frames.array, frames.grid)
    plain = limner.track(blank, keys, method="interpolate", cycle=True)
    taught = limner.track(blank, keys, method="sparse", model=heart_model(), cycle=True)
    assert 1 - scores(taught, cavity).mean() < 0.7 * (1 - scores(plain, cavity).mean())
    assert taught.curves[1].status.count("interpolated") == 17


def test_many_beats_do_not_drift_and_give_the_median_one():
    frames, truth = heart()
    order = np.arange(161) % 20
    result = limner.track(frames.array[order], {0: truth.array[0] == CAVITY}, cycle=False)
    volumes = [disc_volume(mask == CAVITY, frames.grid) for mask in truth.array]
    assert scores(result, truth.array[order])[::20].min() > 0.99
    assert result.curves[1].beat.beats == 8
    assert result.curves[1].beat.ejection_fraction == pytest.approx(1 - min(volumes) / max(volumes), abs=0.03)


def test_no_ejection_fraction_without_a_sight_of_systole():
    frames, truth = heart(modality="mr", spacing=1.5)
    first, gappy = {0: truth.array[0] == CAVITY}, frames.array.copy()
    gappy[5:11] = 0
    assert limner.track(gappy, first).curves[1].beat is None
    assert limner.track(frames.array[:5], first).curves[1].beat is None
    assert limner.track(frames, first, method="sparse", model=heart_model()).curves[1].beat is None


def test_one_drawn_slice_of_a_stack_is_tracked_alone(caplog):
    frames, truth = heart(ndim=3, spacing=2.0, frames=10, modality="mr")
    drawn = np.zeros_like(truth.array)
    drawn[0, 32] = truth.array[0, 32] == CAVITY
    result = limner.track(frames, drawn)
    assert dice(result.labels.array[:, 32] > 0, truth.array[:, 32] == CAVITY) > 0.96
    assert result.labels.array.sum() == result.labels.array[:, 32].sum()
    assert result.unit == "mm2"
    assert "only z index 32" in caplog.text


def test_a_slow_slide_behind_a_bar_is_not_taken_for_shrinking():
    masks = scissors(70, speed=1)
    shown = masks.copy()
    shown[:, :, 70:86] = False
    result = limner.track(noisy(shown), {0: masks[0]})
    assert scores(result, masks)[np.array(result.curves[1].status) == "tracked"].min() > 0.75


def test_half_a_beat_is_no_cycle():
    frames, truth = heart(beats=0.4, frames=10)
    assert not limner.track(frames, {0: truth.array[0]}).cycle


@pytest.mark.parametrize("change", ["flipped", "transposed", "brighter", "tinted"])
def test_how_a_clip_is_stored_does_not_matter(change):
    frames, truth = heart()
    array, first, grid = frames.array, truth.array[0] == CAVITY, frames.grid
    usual = limner.track(frames, {0: first}).labels.array
    turn = {"flipped": lambda a: a[..., ::-1], "transposed": lambda a: a.swapaxes(-1, -2)}.get(
        change, lambda a: a
    )
    direction = {"flipped": [[-1, 0], [0, 1]], "transposed": [[0, 1], [1, 0]]}.get(change)
    array = {"brighter": 40.0 * array - 3000, "tinted": array[..., None] * [1, 0.8, 0.5]}.get(change, array)
    other = limner.track(Sequence(turn(array), Grid.regular(grid.shape, 0.8, 5, direction)), {0: turn(first)})
    assert scores(other, turn(usual)).min() > 0.985


@pytest.mark.parametrize("clip", ["heart", "figure"])
def test_the_thread_count_does_not_matter(monkeypatch, clip):
    frames, truth = (one.array for one in heart()) if clip == "heart" else (noisy(scissors(14)), scissors(14))
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("LIMNER_THREADS", threads)
        results.append(limner.track(frames, {2: truth[2], 11: truth[11]}).labels.array)
    assert (results[0] == results[1]).all()


def test_a_figure_with_limbs_is_told_from_tissue():
    masks = scissors()
    assert scores(limner.track(noisy(masks), {0: masks[0]}), masks).min() > 0.95
    assert scores(limner.track(noisy(masks), {0: masks[0]}, method="tissue"), masks).min() < 0.9


def test_a_figure_that_only_its_colour_shows():
    masks = scissors(15)
    frames = (
        np.where(masks[..., None], [160, 100, 100], [100, 160, 100]) + (noisy(masks & False) - 180)[..., None]
    )
    result = limner.track(frames, {7: masks[7]})
    assert scores(result, masks).min() > 0.95
    assert result.curves[1].beat is None


@pytest.mark.parametrize("bar", [np.s_[20:32, 35:55], np.s_[:, :, 100:118]])
def test_what_is_hidden_is_filled_in(bar):
    masks = scissors()
    shown = masks.copy()
    shown[bar] = False
    hidden = np.flatnonzero(shown.sum(axis=(1, 2)) < 0.75 * masks.sum(axis=(1, 2)))
    result = limner.track(noisy(shown), {0: masks[0]})
    assert scores(result, masks)[hidden].mean() > 0.85
    assert scores(result, masks)[-3:].min() > 0.95
    assert result.curves[1].confidence[hidden].max() < 0.9


@pytest.mark.parametrize("fate", ["vanishes", "noise", "another scene"])
def test_a_lost_target_is_flagged_and_left_empty(fate, caplog):
    frames, truth = (one.array for one in heart())
    if fate == "vanishes":
        truth = scissors(20)
        frames = noisy(truth & (np.arange(20) < 10)[:, None, None])
    else:
        later = (
            np.roll(frames, 70, (1, 2))
            if fate != "noise"
            else np.random.default_rng(0).permuted(frames, axis=1)
        )
        frames = np.concatenate([frames[:10], later[10:]])
    result = limner.track(frames, {0: truth[0] == 1})
    curve = result.curves[1]
    assert curve.status[1:] == ["tracked"] * 9 + ["lost"] * 10
    assert not result.labels.array[10:].any()
    assert np.isnan(curve.sizes[10:]).all()
    assert curve.beat is None
    assert "lost on 10 frame(s), from frame 10" in caplog.text


def test_dropped_frames_are_bridged_and_flagged():
    frames, truth = heart()
    gappy = frames.array.copy()
    gappy[3:6] = 0
    result = limner.track(gappy, {0: truth.array[0] == CAVITY}, cycle=False)
    assert result.curves[1].status[2:7] == ["tracked", "hidden", "hidden", "hidden", "tracked"]
    assert scores(result, truth.array).min() > 0.95


def test_the_tracker_gives_what_track_gives_even_from_a_reused_buffer():
    frames, truth = heart()
    expected, buffer = limner.track(frames, {0: truth.array[0]}, cycle=False), frames.array[0].copy()
    tracker = limner.Tracker(buffer, truth.array[0], spacing=0.8)
    for number in range(1, len(frames)):
        buffer[:] = frames.array[number]
        step = tracker.step(buffer)
        assert (step.labels.array == expected.labels.array[number]).all()
        assert step.status == {CAVITY: "tracked", WALL: "tracked"}
    with pytest.raises(InputError, match="shape"):
        tracker.step(buffer[1:])


@pytest.mark.parametrize("method", ["auto", "figure"])
def test_the_tracker_lets_go_of_old_frames(method):
    frames, truth = heart(modality="mr", spacing=1.5)
    tracker, held = limner.Tracker(frames.array[0], truth.array[0] == CAVITY, method=method), []
    tracemalloc.start()
    for number in range(1, 161):
        tracker.step(frames.array[number % 20])
        if number % 80 == 0:
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 10 * frames.array[0].nbytes


@pytest.mark.parametrize(
    "case", ["constant", "nan", "one pixel", "everything", "line", "two frames", "corner"]
)
@pytest.mark.parametrize("method", ["auto", "figure", "adaptive", "interpolate"])
def test_odd_input_gives_a_result(case, method):
    frames, mask = np.random.default_rng(0).normal(size=(7, 30, 34)), np.zeros((30, 34), bool)
    places = {"one pixel": np.s_[5, 5], "everything": np.s_[:], "line": np.s_[9], "corner": np.s_[:2, :2]}
    mask[places.get(case, np.s_[8:20, 9:22])] = True
    frames = {
        "constant": 0 * frames,
        "nan": np.where(frames > 1, np.nan, frames),
        "two frames": frames[:2],
    }.get(case, frames)
    result = limner.track(frames, {1: mask}, method=method)
    assert (result.labels.array[1] == mask).all()
    assert np.isfinite(result.curves[1].confidence).all()


def test_mistakes_are_named():
    frames, truth = heart(modality="mr", spacing=1.5)
    first = truth.array[0]
    for message, labels, options in [
        ("nothing is drawn", 0 * truth.array, {}),
        ("19 frames and the sequence 20", truth.array[1:], {}),
        ("no frame 20", {20: first}, {}),
        ("say which", first, {}),
        ("draw at the sequence's size", {0: first[1:]}, {}),
        ("mostly specks", {0: frames.array[0]}, {}),
        (
            "more than the limit",
            {0: np.arange(first.shape[0])[:, None] // 9 * 10 + np.arange(first.shape[1]) // 9},
            {},
        ),
        ("no method", {0: first}, {"method": "best"}),
        ("needs a --model", {0: first}, {"method": "sparse"}),
        ("train motion", {0: first}, {"model": "heart.limner"}),
        ("none of the drawn labels", {0: 5 * first}, {"model": heart_model()}),
    ]:
        with pytest.raises(InputError, match=message):
            limner.track(frames, labels, **options)


def test_discs_give_a_spheroids_volume():
    rows, columns = np.indices((200, 200)) - 100
    along, across = (rows + columns) / np.sqrt(2), (rows - columns) / np.sqrt(2)
    volume = disc_volume(np.hypot(along / 80, across / 45) < 1, Grid.regular((200, 200), 0.5))
    assert volume == pytest.approx(4 / 3 * np.pi * 40 * 22.5**2, rel=0.01)


def test_real_echo(real_data):
    stem = real_data / "echo-sequence" / "patient0001_4CH_half_sequence"
    scan, truth = (limner.read(f"{stem}{end}.nii.gz").array for end in ("", "_gt"))
    assert scores(limner.track(scan, {0: truth[0]}), truth)[-1] > 0.94


def test_real_video_and_silhouettes(real_data):
    frames = limner.read(real_data / "people" / "rollerblade" / "frames")
    truth = limner.read(real_data / "people" / "rollerblade" / "labels", labels=True).array > 0
    assert scores(limner.track(frames, {0: truth[0]}), truth).mean() > 0.9
    truth = walkers.walk_then_run("ido")
    assert scores(limner.track(walkers.rendered(truth, "vertical"), {0: truth[0]}), truth).mean() > 0.92
