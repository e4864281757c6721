"""Extract the tree at each seed point, as tracks and as a lumen probability map."""

from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from limner.core.arrays import Array, Bools, Floats, Ints
from limner.core.grid import Grid
from limner.core.tree import Ending
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.segmentation.branches import split_into_branches
from limner.methods.vessels.segmentation.detector import DetectorInput
from limner.methods.vessels.segmentation.graph import CandidateGraph
from limner.methods.vessels.segmentation.lumen_mask import extract_lumen
from limner.methods.vessels.segmentation.parameters import PLANAR_PARAMETERS, SelectionParameters
from limner.methods.vessels.segmentation.seed_probe import calibrate_detector, is_vessel, select_local_states
from limner.methods.vessels.segmentation.selection import SelectedTree
from limner.methods.vessels.segmentation.tiles import TileCache
from limner.methods.vessels.segmentation.track_candidates import (
    TrackCandidates,
    collect_track_candidates,
    unite_track_candidates,
)
from limner.methods.vessels.segmentation.tracks import build_tracks
from limner.methods.vessels.segmentation.tree_search import search_tree
from limner.methods.vessels.track import Track, compute_signed_distance, find_enclosing_track
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tracking.tree_builder import TreeBuilder
from limner.methods.vessels.tube_response import RADIUS

#: Trees share their tiles if their lumen intensities differ by under this fraction of the contrast.
MAX_SHARED_INTENSITY_DIFFERENCE = 0.25
#: A tree can originate from a known vessel of at least this fraction of its trunk's radius.
MIN_JUNCTION_RADIUS = 0.75
#: A smaller selection is no vessel.
MIN_EDGE_COUNT = 4
#: A run that leaks into bone is very long, so the second run's steps are limited by those of the first.
MAX_SECOND_RUN_RATIO, MIN_SECOND_RUN_STEPS = 1.3, 500


@dataclass(eq=False)
class TreeExtractor:
    """Collects the trees of one image. ``array`` is the unsmoothed volume on the grid of ``image``."""

    array: Array
    image: PreprocessedImage
    dark: bool
    tracker_parameters: TrackerParameters
    #: The random seed of the particle filter.
    seed: int
    #: Parents come first. Those given at the start are kept, and new trees attach to them.
    tracks: list[Track]
    #: For each new tree, its lumen probability and that map's grid.
    lumen_maps: list[tuple[Floats, Grid]] = field(default_factory=list)
    _tiles: TileCache | None = None

    def add_tree(self, seed_point: Floats) -> bool:
        """Add the tree at ``seed_point``, unless it is there already. Return False if there is no vessel."""
        if any(compute_signed_distance(track.states, seed_point) < 0 for track in self.tracks):
            return True
        builder = TreeBuilder(self.image, self.tracker_parameters, 2 * self.seed, self.tracks)
        seed = builder.find_seed(seed_point)
        if seed is None or (trial := builder.track_single_vessel(*seed)) is None:
            return False
        local_states = select_local_states(trial.states, seed_point, self.image.mean_spacing)
        detector_input = calibrate_detector(self.array, self.image, trial.states, self.dark)
        if not (is_vessel(local_states, detector_input) and builder.add_tree(seed_point)):
            return False
        if len(builder.tracks) == len(self.tracks):  # the seed is in a known vessel
            return True
        candidates, tiles = self._add_second_run(builder, seed_point), self._get_tiles(detector_input)
        parameters = PLANAR_PARAMETERS if self.image.planar else SelectionParameters()
        graph, tree = search_tree(tiles, candidates, local_states[0, :3], parameters)
        is_known = self._mark_known_points(tiles.input.grid.to_world(graph.nodes.positions))
        if is_known[tree.order[0]]:
            return True
        edges, root = _exclude_known_nodes(graph, tree, is_known)
        if len(edges) < MIN_EDGE_COUNT:
            return bool(is_known[root])
        paths = split_into_branches(graph.nodes, edges, root)
        tracks = build_tracks(self.image, tiles, graph, candidates, tree, paths, trial.statistics)
        if is_known[root]:
            tracks[0].parent = find_enclosing_track(self.tracks, tracks[0].states[0])
            tracks[0].beginning = Ending.JOINED
        self.tracks += tracks
        ostia = tiles.input.grid.to_index(_find_ostia(tracks))
        self.lumen_maps.append(extract_lumen(tiles, graph.nodes, edges, ostia))
        return True

    def _add_second_run(self, first: TreeBuilder, seed_point: Floats) -> TrackCandidates:
        """Return the new tracks of ``first``, united with those of a run with other random numbers."""
        candidates = collect_track_candidates(first.tracks[len(self.tracks) :])
        max_step_count = MAX_SECOND_RUN_RATIO * first.step_count + MIN_SECOND_RUN_STEPS
        second = TreeBuilder(
            self.image, self.tracker_parameters, 2 * self.seed + 1, self.tracks, max_step_count
        )
        if not (second.add_tree(seed_point) and (tracks := second.tracks[len(self.tracks) :])):
            return candidates
        return unite_track_candidates(candidates, collect_track_candidates(tracks), self.image.mean_spacing)

    def _get_tiles(self, detector_input: DetectorInput) -> TileCache:
        """Reuse the previous tree's tiles if they were evaluated at nearly the same scale and intensity."""
        if self._tiles is None or not (
            abs(np.log(detector_input.spacing / self._tiles.input.spacing)) < 0.15
            and abs(
                (detector_input.lumen_intensity - self._tiles.input.lumen_intensity) / detector_input.contrast
            )
            < MAX_SHARED_INTENSITY_DIFFERENCE
        ):
            self._tiles = TileCache(detector_input)
        return self._tiles

    def _mark_known_points(self, points: Floats) -> Bools:
        """Mark the ``points`` that lie in the lumen of a track."""
        if not self.tracks:
            return np.zeros(len(points), bool)
        states = np.vstack([track.states for track in self.tracks])
        distances, nearest = KDTree(states[:, :3]).query(points)
        return np.asarray(distances < np.maximum(states[nearest, RADIUS], 1.5 * self.image.mean_spacing))


def _find_ostia(tracks: list[Track]) -> Floats:
    """Return the points at which ``tracks`` begin or end at a wider structure."""
    points = [
        track.states[index, :3]
        for track in tracks
        for index, ending in ((0, track.beginning), (-1, track.ending))
        if ending in (Ending.WIDER, Ending.BONE)
    ]
    return np.reshape(points, (-1, 3))


def _exclude_known_nodes(graph: CandidateGraph, tree: SelectedTree, is_known: Bools) -> tuple[Ints, int]:
    """Return the edges of ``tree`` that the click reaches without passing a known node, and their root.

    If they meet a known vessel, the root is the widest node at which they do, unless only thin tips meet.
    """
    edges = np.column_stack([tree.parents[tree.order[1:]], tree.order[1:]])
    new_edges = edges[~is_known[edges].any(axis=1)]
    adjacency = csr_array((np.ones(len(new_edges)), tuple(new_edges.T)), shape=(len(is_known),) * 2)
    components = connected_components(adjacency, directed=False)[1]
    edges = edges[components[edges[:, 0]] == components[tree.order[0]]]
    junctions, radii = edges[is_known[edges[:, 1]], 1], graph.nodes.radii
    if tree.root in edges and not is_known[tree.root]:
        junctions = junctions[radii[junctions] > MIN_JUNCTION_RADIUS * np.quantile(radii[edges], 0.9)]
    return edges, int(junctions[radii[junctions].argmax()]) if len(junctions) else tree.root
