"""Commands about vessels: demo, vessels, centerlines and register."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import limner
from limner.commands.options import Folder, Force, Frame, Seed, Series, parse_numbers
from limner.core.errors import InputError
from limner.workflows.outcome import Outcome

Indices = Annotated[bool, typer.Option("--voxel", help="Points are indices, column first.")]


def demo(output: Folder = Path("limner-demo"), seed: Seed = 0, force: Force = False) -> Outcome:
    """Simulate a cardiac CT, track its coronaries, and score the result."""
    return Outcome({**limner.demo(output, seed=seed, force=force), "Report": output / "report.html"})


def vessels(
    image: Path,
    output: Folder,
    point: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y[,Z]", help="A point in a vessel, in LPS mm. May be repeated."),
    ] = None,
    points: Annotated[Path | None, typer.Option(help="A file of points: CSV, .mrk.json or .fcsv.")] = None,
    auto: Annotated[
        bool, typer.Option("--auto", help="Find and name the coronaries of a cardiac CT.")
    ] = False,
    to: Annotated[
        str | None, typer.Option(metavar="X,Y[,Z]", help="Give only the path to this point.")
    ] = None,
    extend: Annotated[Path | None, typer.Option(help="An earlier result, to keep and add to.")] = None,
    drop: Annotated[
        list[int] | None, typer.Option(help="With --extend: a branch to remove. May be repeated.")
    ] = None,
    cut: Annotated[
        list[str] | None, typer.Option(metavar="X,Y[,Z]", help="With --extend: remove all beyond this point.")
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y[,Z]", help="Remove the structure at this point. May be repeated."),
    ] = None,
    root: Annotated[str | None, typer.Option(metavar="X,Y[,Z]", help="Start the tree at this point.")] = None,
    method: Annotated[str, typer.Option(help="graph, particles, kalman or front.")] = "graph",
    dark: Annotated[bool, typer.Option("--dark", help="Vessels are dark, as in an X-ray angiogram.")] = False,
    voxel: Indices = False,
    series: Series = None,
    frame: Frame = None,
    seed: Seed = 0,
    force: Force = False,
) -> Outcome:
    """Track a vessel tree from a click; outline its lumen, and measure its narrowings."""
    from limner.workflows.vessel_folder import check_vessel_folder, read_edited_vessels

    if not (point or points or auto or extend):
        raise InputError("say where to start, with --point X,Y,Z, --points FILE or --auto")
    if (drop or cut) and not extend:
        raise InputError("--drop and --cut mend an earlier result: name it with --extend")
    if voxel and points and points.suffix.lower() in (".json", ".fcsv"):
        raise InputError(f"{points} holds millimetres: leave out --voxel")
    given = _points(point) + (limner.read_points(points).tolist() if points else [])
    end, cuts = _points([to] if to else []), _points(cut)
    profile = extend / "profile.csv" if extend and extend.is_dir() else extend
    check_vessel_folder(output, force=force, inputs=filter(None, (image, points, profile)))
    excluded, roots = _points(exclude), _points([root] if root else [])
    scan = limner.read_image(image, series=series, frame=frame)
    earlier = None
    if extend:
        # A cut removes what lies downstream, so the new root comes first.
        new_roots, cut_points = (
            [scan.grid.locate(point, voxel=voxel) for point in part] for part in (roots if cuts else [], cuts)
        )
        earlier = read_edited_vessels(extend, drop or [], new_roots, cut_points)
    result = limner.vessels(
        scan,
        given or None,
        auto=auto,
        to=end or None,
        extend=earlier,
        exclude=excluded or None,
        root=roots or None,
        method=method,
        dark=dark,
        voxel=voxel,
        seed=seed,
    )
    limner.save_vessels(output, result, scan, dark=dark, force=force)
    return _summarise(result, output, scan)


def centerlines(
    mask: Path,
    output: Folder,
    label: Annotated[int | None, typer.Option(help="The lumen's value. By default, all but 0.")] = None,
    point: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y[,Z]", help="Where a tree starts; by default, its widest end."),
    ] = None,
    voxel: Indices = False,
    force: Force = False,
) -> Outcome:
    """Centrelines and measurements, as from `vessels`, of a ready lumen mask."""
    from limner.workflows.vessel_folder import check_vessel_folder

    starts = _points(point)
    check_vessel_folder(output, force=force, inputs=[mask])
    result = limner.centerlines(limner.read_labels(mask), label=label, points=starts or None, voxel=voxel)
    limner.save_vessels(output, result, result.lumen, force=force)
    return _summarise(result, output, result.lumen)


def register(
    tree: Annotated[Path, typer.Argument(help="A `vessels` folder, or a CSV like its profile.csv.")],
    xrays: Annotated[
        list[Path], typer.Argument(help="For each view: an angiogram, a run, or a vessel mask.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .json file to write.")],
    geometry: Annotated[
        list[Path] | None,
        typer.Option(help="A projection in JSON, once for each view. By default, from DICOM."),
    ] = None,
    method: Annotated[str, typer.Option(help="condensation or levenberg-marquardt.")] = "condensation",
    angle: Annotated[float, typer.Option(help="How far the tree may be turned, up to 180 degrees.")] = 25.0,
    tolerance: Annotated[
        float, typer.Option(help="How far, in mm, vessels may be off the rigid tree.")
    ] = 1.2,
    frame: Annotated[
        int | None, typer.Option(help="The frame of each run; by default, the best filled.")
    ] = None,
    overlay: Annotated[
        Path | None, typer.Option(help="The PNG to draw the result in; by default, beside -o.")
    ] = None,
    seed: Seed = 0,
    force: Force = False,
) -> Outcome:
    """Find the pose of a 3D vessel tree in one or two X-ray views."""
    from limner.workflows.poses import PoseFiles

    files = PoseFiles(tree, xrays, geometry or [], output, overlay, frame=frame, force=force)
    result = limner.register(
        files.tree, files.xrays, files.geometries, method=method, angle=angle, tolerance=tolerance, seed=seed
    )
    return files.save(result)


def _points(texts: list[str] | None) -> list[list[float]]:
    return [parse_numbers(text, (2, 3), "a point: write X,Y or X,Y,Z") for text in texts or []]


def _summarise(result: limner.VesselResult, output: Path, scan: limner.Image) -> Outcome:
    endings = Counter(branch.ending.value for branch in result.tree)
    unassessable_length = sum(interval.end - interval.start for interval in result.unassessable)
    worst = sorted(result.lesions, key=lambda lesion: -lesion.stenosis)[:5]
    return Outcome(
        {
            "Aortic root": None if result.aortic_root is None else result.aortic_root.round(1).tolist(),
            "Named": [f"{b.name} (branch {b.id})" for b in result.tree if b.name] or None,
            "Branches": len(result.tree),
            "Length": round(result.tree.length),
            "Endings": [f"{count} {ending}" for ending, count in endings.most_common()],
            "Worst lesions": [
                "{:.0f}% in branch {} ({:.0f} to {:.0f}%)".format(one.stenosis, one.branch, *one.interval)
                for one in worst
            ]
            or "none",
            "Dilations": [
                f"{one.kind}, {one.maximal_diameter:.1f} wide, on branch {one.branch}"
                for one in result.dilations
            ]
            or None,
            "Not assessable": f"{unassessable_length / result.tree.length:.0%} of the length",
            "Report": output / "report.html",
        },
        scene=lambda: (scan, result.lumen),
    )
