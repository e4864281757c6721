"""Entry point of ``limner vessels``: request validation and method dispatch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Floats
from limner.core.errors import InputError, notices
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.core.interop import ImageLike, as_image
from limner.core.limits import check_size
from limner.core.progress import announce
from limner.core.threads import serial_algebra, thread_map
from limner.core.tree import Branch, VesselTree
from limner.core.tree_editing import exclude_structure, reroot_tree, separate_trees
from limner.methods.vessels.coronary.anatomical_labeling import label_coronary_arteries
from limner.methods.vessels.coronary.ostia import BloodPools, find_aortic_root
from limner.methods.vessels.lumen.cross_sections import Lumen
from limner.methods.vessels.lumen.distance_field import build_distance_field, convert_mask_to_lumen_map
from limner.methods.vessels.lumen.refinement import estimate_lumens
from limner.methods.vessels.measurement.assessment import assess_tree
from limner.methods.vessels.polylines import convert_tree_to_tracks
from limner.methods.vessels.preprocessing import PreprocessedImage, get_finite_volume, preprocess_image
from limner.methods.vessels.result import VesselResult, build_vessel_tree
from limner.methods.vessels.route import find_route
from limner.methods.vessels.segmentation.tree_extraction import TreeExtractor
from limner.methods.vessels.track import Track, assign_main_branches, compute_signed_distance, prune_weak_tips
from limner.methods.vessels.tracking.baselines import track_with_fast_marching, track_with_kalman_filter
from limner.methods.vessels.tracking.consensus import merge_by_majority
from limner.methods.vessels.tracking.parameters import TrackerParameters, get_default_parameters
from limner.methods.vessels.tracking.seed_validation import (
    check_polarity,
    make_no_vessel_error,
    preprocess_projection,
)
from limner.methods.vessels.tracking.tree_builder import TreeBuilder
from limner.numerics.sampling import in_space

MAX_POINTS = 1000
_BASELINES = {"kalman": track_with_kalman_filter, "front": track_with_fast_marching}
METHODS = ("graph", "particles", *_BASELINES)


@dataclass(frozen=True, eq=False)
class TrackingRequest:
    """Arguments of one tracking call. ``seed_points`` has shape (N, 3) and ``to`` (3,), in LPS mm."""

    seed_points: Floats
    dark: bool = False
    seed: int = 0
    method: str = "graph"
    auto: bool = False
    to: Floats | None = None
    existing_tree: VesselTree = field(default_factory=lambda: VesselTree(()))
    #: The mask of ``existing_tree``. Without one, its branches get circular cross-sections.
    existing_lumen: Labels | None = None
    excluded_points: Floats = field(default_factory=lambda: np.empty((0, 3)))
    root: Floats | None = None


def vessels(
    image: ImageLike,
    points: ArrayLike | None = None,
    *,
    auto: bool = False,
    to: ArrayLike | None = None,
    extend: VesselTree | VesselResult | None = None,
    exclude: ArrayLike | None = None,
    root: ArrayLike | None = None,
    method: str = "graph",
    dark: bool = False,
    voxel: bool = False,
    spacing: ArrayLike | None = None,
    seed: int = 0,
) -> VesselResult:
    """Find the vessel tree at each of ``points``; outline and measure its lumen.

    Args:
        image: 2D or 3D.
        points: One point or rows of them, in LPS mm, each in a vessel or just beside it.
        auto: In place of ``points``, find the coronary arteries of a cardiac CT, and name them.
        to: Give only the path from the one point to this one.
        extend: An earlier result to keep and add to, or only its tree. Edit that first with
            `VesselTree.without` and ``cut_at``.
        exclude: Points in structures to remove from the tree.
        root: The point at which the tree starts.
        method: ``graph``; ``particles``, the particle filter without the detector; ``kalman`` or ``front``.
        dark: Vessels are darker than their surroundings, as in an X-ray angiogram.
        voxel: All points are indices, column first.
        spacing: The voxel size of a NumPy ``image``, x first.
        seed: Random seed of the particle filter.

    Raises:
        InputError: A point is outside the image, or there is no vessel at it.

    Reference:
        C.-H. Florin, Spatio-temporal segmentation with probabilistic sparse models, 2007, 4.3-4.4.

    Example:
        >>> from limner.phantoms.tubes import bent_tube
        >>> len(vessels(bent_tube(14).image, (20, 21)).tree)
        1
    """
    input_image = as_image(image, spacing)
    seed_points, end, excluded_points, roots = (
        np.empty((0, 3)) if p is None else in_space(input_image.grid.locate(p, voxel=voxel))
        for p in (points, to, exclude, root)
    )
    request = TrackingRequest(
        seed_points,
        dark,
        seed,
        method,
        auto,
        end[0] if len(end) else None,
        extend.tree if isinstance(extend, VesselResult) else extend or VesselTree(()),
        extend.lumen if isinstance(extend, VesselResult) and len(extend.tree) else None,
        excluded_points,
        roots[0] if len(roots) else None,
    )
    _validate_request(request, input_image, extending=extend is not None)
    return track_vessels(input_image, request, get_default_parameters(input_image.grid))


def _validate_request(request: TrackingRequest, image: Image, *, extending: bool) -> None:
    seed_count, existing_points = len(request.seed_points), request.existing_tree.points
    for is_invalid, message in (
        (
            request.method not in METHODS,
            f"method is {request.method!r}; expected one of {', '.join(METHODS)}",
        ),
        (
            request.auto and (seed_count or extending or request.dark),
            "--auto takes no point, no --extend and no --dark",
        ),
        (
            not (seed_count or request.auto or len(existing_points)),
            "say where to start, with --point, --points or --auto",
        ),
        (
            request.to is not None and (seed_count != 1 or extending),
            "--to takes exactly one --point, and no --extend",
        ),
        (
            request.to is not None and (len(request.excluded_points) or request.root is not None),
            "--to gives one path, so it takes no --exclude and no --root",
        ),
        (
            extending and request.method in _BASELINES,
            "only the methods particles and graph can extend a tree",
        ),
        (
            seed_count > MAX_POINTS,
            f"{seed_count} points are more than the limit of {MAX_POINTS}: one a tree is enough",
        ),
        (request.seed < 0, "the seed must not be negative"),
        (sorted(image.grid.size)[-2] < 8, "the image is under 8 voxels across, too small to hold a vessel"),
        (
            image.grid.as_volume().contains(existing_points).sum() < 0.95 * len(existing_points),
            "the tree to extend lies outside the image: give the scan that it was tracked in",
        ),
    ):
        if is_invalid:
            raise InputError(message)
    check_size(image.grid.shape, image.array.itemsize + (30 if request.method == "front" else 10))


@serial_algebra()
def track_vessels(image: Image, request: TrackingRequest, parameters: TrackerParameters) -> VesselResult:
    """Run `vessels` on a validated ``request`` with explicit tracker ``parameters``."""
    announce("Preparing the image")
    preprocessed = preprocess_image(image, parameters, request.dark)
    if request.auto:
        announce("Finding the aortic root")
        pools = BloodPools.from_image(preprocessed)
        root = find_aortic_root(preprocessed, pools, parameters, request.seed)
        result = _track_and_measure(
            image, preprocessed, replace(request, seed_points=root.seed_points), parameters
        )
        return replace(
            result, tree=label_coronary_arteries(result.tree, root, pools), aortic_root=root.centre
        )
    if preprocessed.planar and len(request.seed_points):
        check_polarity(preprocessed, request.seed_points, request.dark, parameters)
        preprocessed = preprocess_projection(preprocessed, request.seed_points, parameters)
    return _track_and_measure(image, preprocessed, request, parameters)


def _track_and_measure(
    image: Image, preprocessed: PreprocessedImage, request: TrackingRequest, parameters: TrackerParameters
) -> VesselResult:
    existing_branches = convert_tree_to_tracks(preprocessed, request.existing_tree)
    existing_tracks = list(existing_branches)
    lumen_maps: list[tuple[Floats, Grid]] = []
    if request.method in _BASELINES:
        tracks = _run_baseline(preprocessed, request, parameters)
    elif request.method == "particles":
        builder = TreeBuilder(preprocessed, parameters, 3 * request.seed, existing_tracks)
        _add_trees(builder.add_tree, request, existing_tracks)
        tracks = builder.tracks[len(existing_tracks) :]
        if request.to is None and tracks:
            if not existing_tracks and builder.step_count < parameters.max_consensus_steps:
                tracks = _find_consensus(preprocessed, request, parameters, tracks)
            tracks = _arrange_tracks(tracks, existing_tracks, parameters)
    else:
        volume = get_finite_volume(image, request.dark)
        extractor = TreeExtractor(
            volume, preprocessed, request.dark, parameters, request.seed, list(existing_tracks)
        )
        _add_trees(extractor.add_tree, request, existing_tracks)
        tracks, lumen_maps = extractor.tracks[len(existing_tracks) :], extractor.lumen_maps
        del extractor  # frees its tiles
    if request.to is not None:
        tracks, lumen_maps = [find_route(preprocessed, tracks, request.seed_points[0], request.to)], []
    announce("Outlining the lumen")
    lumens = estimate_lumens(image, preprocessed, tracks, request.dark)
    tree, outlines = build_vessel_tree(lumens, existing_branches), list(lumens.values())
    if request.existing_lumen is None:
        outlines += [Lumen.from_radii(branch.points, branch.radii) for branch in request.existing_tree]
    else:
        lumen_maps = [*lumen_maps, convert_mask_to_lumen_map(request.existing_lumen)]
    distance_field = build_distance_field(outlines, image.grid, preprocessed.plane_normal, lumen_maps)
    edited = _edit_tree(tree, request)
    distance_field = distance_field.restrict_to_tree(tree, edited)
    return VesselResult(
        *assess_tree(preprocessed, edited), distance_field.to_mask(image.grid), distance_field
    )


def _edit_tree(tree: VesselTree, request: TrackingRequest) -> VesselTree:
    anchors = request.seed_points
    if request.auto:  # one coronary's track can run round into the other
        tree = separate_trees(tree, *anchors)
    if request.root is not None:
        tree, anchors = reroot_tree(tree, request.root), np.vstack([request.root, anchors])
    for index, point in enumerate(request.excluded_points):
        if not any(_is_near_branch(branch, point) for branch in tree):
            notices.warning("point %d to exclude is on no branch, so it removes nothing", index + 1)
    for point in request.excluded_points:
        if any(_is_near_branch(branch, point) for branch in tree):  # an earlier point may have removed it
            tree = exclude_structure(tree, point, anchors)
    if not len(tree):
        raise InputError("nothing is left of the tree: check the points to exclude")
    return tree


def _is_near_branch(branch: Branch, point: Floats) -> bool:
    return bool(
        (np.linalg.norm(branch.points - point, axis=1) < 2 * branch.radii + branch.radii.mean()).any()
    )


def _make_seed_error(request: TrackingRequest, index: int) -> InputError:
    advice = "click nearer the middle of one, away from forks, or "
    return make_no_vessel_error(index, len(request.seed_points), request.dark, advice)


def _add_trees(
    add_tree: Callable[[Floats], bool], request: TrackingRequest, existing_tracks: list[Track]
) -> None:
    """Call ``add_tree`` at each seed point, which must be in a vessel, and at the end of a route."""
    for index, seed_point in enumerate(request.seed_points):
        if any(compute_signed_distance(track.states, seed_point) < 0 for track in existing_tracks):
            notices.warning("point %d is in the tree already: click in the vessel that is missing", index + 1)
        elif not add_tree(seed_point):
            raise _make_seed_error(request, index)
    if request.to is not None:
        add_tree(request.to)


def _run_baseline(
    preprocessed: PreprocessedImage, request: TrackingRequest, parameters: TrackerParameters
) -> list[Track]:
    builder, seeds = TreeBuilder(preprocessed, parameters, 3 * request.seed), []
    for index, seed_point in enumerate(request.seed_points):
        if (seed := builder.find_seed(seed_point)) is None:
            raise _make_seed_error(request, index)
        seeds.append(seed)
    if not (tracks := _BASELINES[request.method](preprocessed, seeds)):
        raise make_no_vessel_error(0, 1, request.dark, "try the default method, or ")
    return tracks


def _find_consensus(
    preprocessed: PreprocessedImage,
    request: TrackingRequest,
    parameters: TrackerParameters,
    first_run: list[Track],
) -> list[Track]:
    def track_again(run_index: int) -> list[Track]:
        # Without a step limit, a run that leaks into bone takes far longer than the first.
        max_step_count = 1.5 * parameters.max_consensus_steps
        builder = TreeBuilder(
            preprocessed, parameters, 3 * request.seed + run_index, max_step_count=max_step_count
        )
        return builder.tracks if all(map(builder.add_tree, request.seed_points)) else []

    other_runs = thread_map(track_again, (1, 2))
    return (
        merge_by_majority([first_run, *other_runs], preprocessed.mean_spacing)
        if all(other_runs)
        else first_run
    )


def _arrange_tracks(
    tracks: list[Track], existing_tracks: list[Track], parameters: TrackerParameters
) -> list[Track]:
    """Prune ``tracks`` and assign their main branches, without changing ``existing_tracks``."""
    parents = {track: track.parent for track in tracks if track.parent in existing_tracks}
    for track in parents:
        track.parent = None
    tracks = assign_main_branches(prune_weak_tips(tracks, parameters.min_tip_response_fraction))
    for track, parent in parents.items():
        track.parent = parent
    return tracks
