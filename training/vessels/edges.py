"""The edge classifier: its network, and its examples from limner's candidate graphs of synthetic scenes."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional

from limner.core.grid import Grid
from limner.methods.vessels.segmentation.detector import DetectorInput
from limner.methods.vessels.segmentation.graph import compute_edge_features, find_candidate_edges
from limner.methods.vessels.segmentation.nodes import Nodes
from limner.methods.vessels.segmentation.tiles import TileCache
from training.vessels.anatomy import sample_anatomy
from training.vessels.growth import ARC_LENGTH, PARENT, RADIUS
from training.vessels.projections import render_projection, sample_projection
from training.vessels.volumes import render_volume

#: By the number of dimensions: a scene's side, which is a whole number of tile cores; and a tile's centre.
SCENE_SIZES = {2: 288, 3: 108}
ANCHORS = {2: None, 3: np.full(3, 27)}
HIDDEN_WIDTH = 64
BATCH_SIZE = 1024


class EdgeClassifier(nn.Module):
    """Maps [edge, direction, feature] to a symmetric connection and an antisymmetric direction logit."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(feature_count, HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH // 2),
            nn.ReLU(),
            nn.Linear(HIDDEN_WIDTH // 2, 2),
        )

    def forward(self, features: Tensor) -> Tensor:
        outputs = self.layers(features)
        return outputs[:, 0] + outputs[:, 1] * torch.tensor([1.0, -1.0])


def label_edges(nodes: Nodes, edges: np.ndarray, points: np.ndarray, is_vessel: np.ndarray) -> np.ndarray:
    """Return for each edge whether a true vessel runs along it, and whether its second node is upstream.

    A vessel runs along an edge if both nodes are on true centrelines, and the path between them through
    the true tree is little longer than the edge.
    """
    indices = np.flatnonzero(is_vessel)
    distances, nearest = KDTree(points[indices, :3]).query(nodes.positions[:, ::-1], 8)
    misfits = distances / (1.5 + 0.7 * points[indices[nearest], RADIUS])
    matches = indices[nearest[np.arange(len(nearest)), misfits.argmin(axis=1)]][edges]
    arc_lengths, parents = points[:, ARC_LENGTH], points[:, PARENT].astype(int)
    ancestors, rows = matches.copy(), np.arange(len(edges))
    for _ in range(80):
        deeper = arc_lengths[ancestors].argmax(axis=1)
        moves = (ancestors[:, 0] != ancestors[:, 1]) & (parents[ancestors[rows, deeper]] >= 0)
        ancestors[rows[moves], deeper[moves]] = parents[ancestors[rows[moves], deeper[moves]]]
    path_lengths = (arc_lengths[matches] - arc_lengths[ancestors]).sum(axis=1)
    lengths = np.linalg.norm(np.subtract(*nodes.positions[edges.T]), axis=1)
    is_connected = (ancestors[:, 0] == ancestors[:, 1]) & (misfits.min(axis=1)[edges] < 1).all(axis=1)
    is_connected &= path_lengths < 1.4 * lengths + points[matches, RADIUS].max(axis=1) + 4
    return np.column_stack([is_connected, arc_lengths[matches[:, 1]] < arc_lengths[matches[:, 0]]])


def mark_edges_along_vessels(nodes: Nodes, edges: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Mark the edges that stay near some true centreline, whichever vessel it belongs to."""
    samples = np.linspace(*nodes.positions[edges.T][..., ::-1], 7)
    distances, nearest = KDTree(points[:, :3]).query(samples, 8)
    return (distances < 1.2 + 0.5 * points[nearest, RADIUS]).any(axis=2).all(axis=0)


def sample_edges(seed: tuple[int, ...], ndim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and labels of the candidate edges in one random scene."""
    rng, size, device = np.random.default_rng(seed), SCENE_SIZES[ndim], torch.device("cpu")
    if ndim == 2:
        projection = sample_projection(rng, size)
        image, points = render_projection(rng, projection, device).image[None], projection.points
        is_vessel = np.ones(len(points), bool)
    else:
        anatomy = sample_anatomy(rng, size)
        image, points = render_volume(rng, anatomy, device).image, anatomy.points
        is_vessel = anatomy.attributes["has_centerline"] > 0
    if is_vessel.sum() < 50:
        return sample_edges((*seed, 1), ndim)
    grid = Grid.regular(tuple(image.shape))
    tiles = TileCache(DetectorInput(image.numpy(), grid, grid, 0.0, 1.0), ANCHORS[ndim])
    tiles.evaluate_tiles(tiles.find_missing_tiles(np.zeros((1, 3)), np.array([size])))
    nodes = tiles.get_nodes()
    edges = find_candidate_edges(nodes)
    labels = label_edges(nodes, edges, points, is_vessel)
    if ndim == 2:  # vessels that overlap in a projection cannot be told apart
        labels[:, 0] = mark_edges_along_vessels(nodes, edges, points)
    return compute_edge_features(tiles, nodes, edges), labels


def stream_edge_losses(
    classifier: EdgeClassifier, features: Tensor, labels: Tensor, seed: int, first_step: int
) -> Iterator[dict[str, Tensor]]:
    for step in itertools.count(first_step):
        rows = np.random.default_rng([seed, step]).integers(len(labels), size=BATCH_SIZE)
        losses = functional.binary_cross_entropy_with_logits(
            classifier(features[rows]), labels[rows], reduction="none"
        )
        yield {"connection": losses[:, 0].mean(), "direction": (losses[:, 1] * labels[rows, 0]).mean()}
