"""Rebuild one of the shipped vessel networks."""

import argparse
import itertools
from functools import partial
from pathlib import Path

import numpy as np
import torch

from training.export import export_network
from training.loop import get_device, train_network
from training.slice_layout import SliceUNet
from training.unet import CONTEXT_FACTOR, CONTEXT_MARGIN, get_memory_format
from training.vessels.abdomen import prepare_abdomen
from training.vessels.detector import TILE_SIZES, Detector, stream_losses

WEIGHTS_DIRECTORY = Path(__file__).parents[2] / "src" / "limner" / "models" / "pretrained"


def prepare_abdomens(source_directory: Path, output_directory: Path) -> None:
    """Prepare every second scan, from the first. The benchmarks report on the others."""
    import limner

    for path in sorted((source_directory / "images").iterdir())[::2]:
        output_path = output_directory / f"{path.name.partition('.')[0]}.npz"
        if not output_path.exists():
            image, labels = (
                limner.read_image(path),
                limner.read_labels(source_directory / "labels" / path.name),
            )
            prepare_abdomen(image.array, labels.array, image.grid.spacing[::-1], output_path)


def train_detector(ndim: int, options: argparse.Namespace) -> None:
    if options.abdomen_directory and ndim == 3:
        prepare_abdomens(options.abdomen_directory, options.work_directory)
    detector = Detector(ndim).to(get_device(), memory_format=get_memory_format(ndim))
    sizes = options.scene_size or 2 * TILE_SIZES[ndim], options.tile_size or TILE_SIZES[ndim]
    losses = partial(
        stream_losses, detector, options.work_directory, *sizes, options.batch_size, options.seed
    )
    checkpoint_path = options.work_directory / f"vessel_detector_{ndim}d.pt"
    train_network(detector, losses, checkpoint_path, options.steps, options.learning_rate)
    if not options.skip_export:
        if ndim == 3:
            detector.unet = SliceUNet(detector.unet)
        tile_size = TILE_SIZES[ndim]
        context_size = (tile_size + 2 * CONTEXT_MARGIN) // CONTEXT_FACTOR
        inputs = {
            "tile": torch.zeros(1, 1, *[tile_size] * ndim),
            "context": torch.zeros(1, 1, *[context_size] * ndim),
        }
        export_network(detector, inputs, options.output_directory / f"{checkpoint_path.stem}.onnx")


def train_edge_classifier(options: argparse.Namespace) -> None:
    """Train on the CPU, on the output of the detectors that limner has installed."""
    from training.vessels.edges import EdgeClassifier, sample_edges, stream_edge_losses

    examples = []
    for index, ndim in itertools.product(range(options.scenes), (2, 3)):
        path = options.work_directory / "edges" / f"{options.seed}-{ndim}d-{index}.npz"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            np.savez(path, *sample_edges((options.seed, index, ndim), ndim))
        with np.load(path) as stored:
            examples.append(list(stored.values()))
    features, labels = (
        torch.from_numpy(np.concatenate(parts)).float() for parts in zip(*examples, strict=True)
    )
    classifier = EdgeClassifier(features.shape[-1])
    losses = partial(stream_edge_losses, classifier, features, labels, options.seed)
    train_network(
        classifier, losses, options.work_directory / "vessel_edges.pt", options.steps, options.learning_rate
    )
    export_network(
        classifier, {"features": features[:8]}, options.output_directory / "vessel_edges.onnx", (0,)
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m training.vessels", description=__doc__)
    parser.add_argument("network", choices=["detector-2d", "detector-3d", "edges"])
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch-size", type=int, default=24)
    parser.add_argument("--tile-size", type=int, help="a multiple of 16")
    parser.add_argument("--scene-size", type=int, help="a multiple of 4, and at least the tile size")
    parser.add_argument("--learning-rate", type=float, default=0.004)
    parser.add_argument("--scenes", type=int, default=150, help="of each dimension, for the edge classifier")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--abdomen-directory", type=Path, help="BTCV scans, in images/ and labels/")
    parser.add_argument("--work-directory", type=Path, default=Path("build/training"), help="for checkpoints")
    parser.add_argument("--output-directory", type=Path, default=WEIGHTS_DIRECTORY)
    parser.add_argument("--skip-export", action="store_true", help="only write the checkpoint")
    options = parser.parse_args(arguments)
    for directory in (options.work_directory, options.output_directory):
        directory.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")
    if options.network == "edges":
        train_edge_classifier(options)
    else:
        train_detector(2 if options.network == "detector-2d" else 3, options)


if __name__ == "__main__":
    main()
