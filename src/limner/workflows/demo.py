"""``limner demo``."""

from pathlib import Path

from limner.core.errors import notices
from limner.core.jit import is_compiled
from limner.io.files import PathName, check_output, staging
from limner.io.trees import write_profile
from limner.io.writing import write
from limner.methods.vessels.api import vessels
from limner.methods.vessels.tracking.segment_tracker import track_segment
from limner.metrics.regions import dice
from limner.phantoms.cardiac import cardiac_ct
from limner.workflows.scoring import score
from limner.workflows.vessel_folder import check_vessel_folder, save_vessels

_SCAN, _TRUTH = "scan.nii.gz", "truth.csv"


def demo(output: PathName = "limner-demo", *, seed: int = 0, force: bool = False) -> dict[str, str]:
    """Simulate a cardiac CT, track its coronaries, and save the scan, its truth and the results.

    Returns the score against the truth, worded as in the report.
    """
    folder = Path(output)
    check_vessel_folder(folder, force=force)
    for name in (_SCAN, _TRUTH):
        check_output(folder / name, force=force)
    if not is_compiled(track_segment):
        notices.warning("compiling, which makes this first run some 15 seconds longer")
    phantom = cardiac_ct(seed)
    result = vessels(phantom.image, phantom.clicks)
    lines = score(result.tree, phantom.tree).centreline
    assert lines is not None
    facts = {
        "Scan": "simulated",
        "Clicks": " ".join(",".join(f"{x:.1f}" for x in click) for click in phantom.clicks),
        "Centreline overlap": f"{lines.overlap:.3f}",
        "Off centre": f"{lines.mean_distance:.2f} mm",
        "Lumen Dice": f"{dice(result.lumen.array > 0, phantom.lumen.array > 0):.3f}",
        "True branches found": f"{lines.branches_found} of {lines.branches}",
    }
    save_vessels(folder, result, phantom.image, force=force, facts=facts)
    with staging(folder) as scratch:
        write(scratch / _SCAN, phantom.image)
        write_profile(scratch / _TRUTH, phantom.tree)
    return facts
