"""A few steps of each training command, and the synthetic targets."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from limner.methods.vessels.segmentation import detector as inference
from limner.methods.vessels.segmentation.nodes import Nodes
from limner.models.pretrained import runner
from training import unet
from training.slice_layout import SliceUNet
from training.vessels import growth, scene
from training.vessels.__main__ import main
from training.vessels.abdomen import load_abdomen, prepare_abdomen, render_abdomen
from training.vessels.anatomy import sample_overlay_anatomy
from training.vessels.detector import Detector
from training.vessels.edges import label_edges
from training.vessels.rasterization import project_discs, rasterize_capsules


def run_training(directory, network, *options):
    main(
        [
            network,
            "--work-directory",
            str(directory),
            "--output-directory",
            str(directory),
            *map(str, options),
        ]
    )


@pytest.fixture
def load_exported(monkeypatch, tmp_path):
    monkeypatch.setattr(runner, "files", lambda package: tmp_path)
    return runner.load_session.__wrapped__


def test_training_resumes_and_exports_the_same_function(tmp_path, load_exported, capsys):
    options = ("--batch-size", 2, "--tile-size", 32, "--scene-size", 64)
    run_training(tmp_path, "detector-2d", "--steps", 2, "--skip-export", *options)
    before = torch.load(tmp_path / "vessel_detector_2d.pt")
    run_training(tmp_path, "detector-2d", "--steps", 3, *options)
    after = torch.load(tmp_path / "vessel_detector_2d.pt")
    assert (before["step"], after["step"]) == (2, 3)
    assert after["network"]["unet.downsampling.0.1.num_batches_tracked"] == 3
    assert not torch.equal(before["network"]["unet.head.weight"], after["network"]["unet.head.weight"])

    detector = Detector(2).eval()
    detector.load_state_dict(after["network"])
    tile, context = torch.randn(1, 1, 128, 128), torch.randn(1, 1, 48, 48)
    (exported,) = load_exported("vessel_detector_2d").run(
        None, {"tile": tile.numpy(), "context": context.numpy()}
    )
    assert exported == pytest.approx(detector(tile, context).detach().numpy(), abs=0.02)
    assert b"site-packages" not in (tmp_path / "vessel_detector_2d.onnx").read_bytes()


def test_training_in_3d_is_seeded(tmp_path):
    weights = []
    for index, seed in enumerate((0, 0, 1)):
        options = (
            "--steps",
            2,
            "--batch-size",
            2,
            "--tile-size",
            16,
            "--scene-size",
            24,
            "--seed",
            seed,
            "--skip-export",
        )
        run_training(tmp_path / str(index), "detector-3d", *options)
        weights.append(
            torch.load(tmp_path / str(index) / "vessel_detector_3d.pt")["network"]["unet.head.weight"]
        )
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])


def test_the_edge_classifier_learns_its_examples(tmp_path):
    run_training(tmp_path, "edges", "--steps", 200, "--scenes", 1)
    features, labels = np.load(tmp_path / "edges" / "0-3d-0.npz").values()
    import onnxruntime

    (logits,) = onnxruntime.InferenceSession(tmp_path / "vessel_edges.onnx").run(None, {"features": features})
    majority_error = min(labels[:, 0].mean(), 1 - labels[:, 0].mean())
    assert np.mean((logits[:, 0] > 0) != labels[:, 0]) < 0.7 * majority_error


def test_the_slice_layout_computes_the_3d_network():
    torch.manual_seed(0)
    network = unet.UNet(3, 2, 3, (8, 8, 8, 8), ((1, 1),) * 3)
    tile, context = torch.randn(1, 2, 16, 32, 16), torch.randn(1, 2, 20, 24, 20)
    network(tile, context)  # moves the normalisation statistics off their initial values
    assert torch.allclose(SliceUNet(network)(tile, context), network.eval()(tile, context), atol=1e-4)


def test_training_and_inference_agree_on_channels_and_context():
    for name in ("LUMEN", "CENTERLINE", "CONTACT", "LOG_RADIUS", "REFERENCE", "UPSTREAM"):
        assert getattr(scene, name) == getattr(inference, name)
    assert (unet.CONTEXT_FACTOR, unet.CONTEXT_MARGIN) == (inference.CONTEXT_FACTOR, inference.CONTEXT_MARGIN)


def make_points(positions, radius, parents):
    points = np.zeros((len(positions), growth.COLUMN_COUNT))
    points[:, :3], points[:, growth.RADIUS], points[:, growth.PARENT] = positions, radius, parents
    for index, parent in enumerate(parents):
        if parent >= 0:
            step = np.linalg.norm(points[index, :3] - points[parent, :3])
            points[index, growth.ARC_LENGTH] = points[parent, growth.ARC_LENGTH] + step
    return points


def test_a_straight_tube_has_its_closed_form_distance_and_projection():
    points = make_points([(10, 12, x) for x in range(-10, 40)], 4.0, range(-1, 49))
    nearest_index, (distance, centerline) = (
        np.zeros((20, 24, 30), np.int32),
        np.zeros((2, 20, 24, 30), np.float32),
    )
    distance += 3
    rasterize_capsules(points, np.zeros((50, 3)), np.ones(50, bool), nearest_index, distance, centerline)
    z, y, _ = np.indices(distance.shape)
    assert distance == pytest.approx(np.minimum(np.hypot(z - 10, y - 12) - 4, 3), abs=1e-4)
    assert (centerline[10, 12] == 1).all()
    image = np.zeros((24, 30), np.float32)
    project_discs(points[:, 1:3].copy(), np.full(50, 4.0), np.ones(50), image)
    assert image[9:16, 15] == pytest.approx(2 * np.sqrt(16 - np.arange(-3, 4) ** 2), abs=0.25)


def test_edges_are_labelled_by_the_path_through_the_true_tree():
    hairpin = [(0, 0, x) for x in range(30)] + [(0, 4, x) for x in range(29, -1, -1)]
    other_tree = [(4, 0, x) for x in range(30)]
    points = make_points(hairpin + other_tree, 1.5, [*range(-1, 59), -1, *range(60, 89)])
    positions = np.array([(5, 0, 0), (9, 0, 0), (5, 4, 0), (5, 0, 4), (5, -6, 0)], float)
    nodes = Nodes(positions, *[None] * (len(Nodes._fields) - 1))
    labels = label_edges(nodes, np.array([(1, 0), (0, 1), (0, 2), (0, 3), (0, 4)]), points, np.ones(90, bool))
    assert labels[:, 0].tolist() == [True, True, False, False, False]
    assert labels[:2, 1].tolist() == [True, False]


def test_targets_of_a_real_scan_follow_its_image_through_the_augmentation(tmp_path):
    _, y, x = np.indices((30, 60, 60))
    labels = np.where(np.hypot(y - 30, x - 45) < 9, 6, 0)
    for label, center in ((8, (30, 12)), (9, (12, 30)), (10, (48, 30))):
        labels[np.hypot(y - center[0], x - center[1]) < 5] = label
    prepare_abdomen(
        np.where(labels > 7, 200.0, 20.0), labels, np.array([3.0, 1.5, 1.5]), tmp_path / "scan.npz"
    )
    abdomen = load_abdomen(tmp_path / "scan.npz", torch.device("cpu"))
    for seed in range(3):
        rng = np.random.default_rng(seed)
        image, targets, *_ = render_abdomen(rng, abdomen, 0, sample_overlay_anatomy(rng, 64, 200.0, 1))
        is_lumen = ndimage.binary_erosion(targets[scene.LUMEN].numpy() > 0.5)
        assert image[is_lumen].mean() > image[targets[scene.LUMEN] == 0].mean() + 0.4
