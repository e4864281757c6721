"""Each format against an independent reader or writer, in patient space, on an oblique scan."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicerio
import vtk
from pydicom.uid import generate_uid
from scipy.spatial.transform import Rotation
from vtk.util.numpy_support import vtk_to_numpy

import limner
from limner import Grid, Labels, Segment
from limner.core.segments import overlaid
from limner.io.itk import to_simpleitk
from tests.test_dicom import dataset, save

TURN = Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix()
GRID = Grid.regular((14, 30, 36), (0.7, 0.9, 2.5), (11, -23, 40), TURN)
CENTRES = GRID.to_world(np.indices(GRID.shape).reshape(3, -1).T[:, ::-1]).reshape(*GRID.shape, 3)
LIVER_CODES = (("SCT", "123037004", "Anatomical Structure"), ("SCT", "10200004", "Liver"))
NAMES = {
    6: Segment("Foie <b>é</b> 肝", (0.8, 0.4, 0.2), LIVER_CODES),
    2035: Segment("=tumour", (0.0, 1.0, 0.0)),
}


def ball(index, radius):
    return np.linalg.norm(CENTRES - GRID.to_world(index), axis=-1) < radius


ORGAN, LESION = ball((14, 13, 6), 8), ball((21, 15, 7), 4)
OVERLAPPING = overlaid([ORGAN * np.uint16(6), LESION * np.uint16(2035)], GRID, NAMES)


def write_series(folder, positions=None, **tags):
    folder.mkdir()
    shared = {"StudyInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid(), "Modality": "CT"}
    noise = np.random.default_rng(0).normal(0, 5, GRID.shape)
    for z, plane in enumerate((100 * ORGAN + noise).astype(np.int16)):
        save(
            folder / f"{z * 5 % 14}",
            plane,
            CENTRES[z, 0, 0] if positions is None else positions[z],
            ImageOrientationPatient=TURN.T[:2].ravel().round(8).tolist(),
            PixelSpacing=[0.9, 0.7],
            SliceThickness=2.5,
            **shared | tags,
        )
    return folder


@pytest.fixture
def scan(tmp_path):
    return write_series(tmp_path / "scan", StudyDate="20200101", PatientID="7")


def dcmqi(tool, *arguments):
    subprocess.run([Path(sys.executable).with_name(tool), *arguments], check=True, capture_output=True)


def assert_same_places(points, mask):
    def in_order(rows):
        return rows[np.lexsort(np.rint(GRID.to_index(rows)).T)]

    assert in_order(np.array(points)) == pytest.approx(in_order(CENTRES[mask]), abs=0.01)


def places(labels, value):
    return labels.grid.to_world(np.argwhere(labels.mask(value))[:, ::-1])


@pytest.mark.parametrize(
    "labels", [OVERLAPPING, Labels(OVERLAPPING.array, GRID, NAMES)], ids=["layers", "flat"]
)
def test_slicerio_reads_our_segmentation(tmp_path, labels):
    limner.write(tmp_path / "a.seg.nrrd", labels)
    theirs = slicerio.read_segmentation(tmp_path / "a.seg.nrrd")
    layers = theirs["voxels"].reshape(-1, *GRID.size)
    for segment, value in zip(theirs["segments"], NAMES, strict=True):
        indices = np.argwhere(layers[segment["layer"]] == segment["labelValue"])
        assert_same_places(
            (np.c_[indices, np.ones(len(indices))] @ theirs["ijkToLPS"].T)[:, :3], labels.mask(value)
        )
        assert (segment["labelValue"], tuple(segment["color"])) == (value, NAMES[value].colour)
    assert theirs["segments"][1]["name"] == "=tumour"
    assert theirs["segments"][0]["terminology"]["type"] == list(LIVER_CODES[1])
    assert limner.read_labels(tmp_path / "a.seg.nrrd").segments == NAMES


@pytest.fixture
def from_slicer(tmp_path):
    """Cropped, with two layers that both use the value 1."""
    window = np.s_[2:11, 3:25, 2:30]
    voxels = np.stack([ORGAN[window].T, LESION[window].T]).astype(np.uint8)
    segments = [
        {"id": name, "name": name, "layer": n, "labelValue": 1, "color": [1, n, 0]}
        for n, name in enumerate(("organ", "lesion"))
    ]
    document = {"voxels": voxels, "ijkToLPS": GRID.cropped(window).affine, "segments": segments}
    slicerio.write_segmentation(str(tmp_path / "in.seg.nrrd"), document)
    return tmp_path / "in.seg.nrrd"


def test_overlapping_layers_that_repeat_a_value_stay_apart(from_slicer, cli, tmp_path):
    labels = limner.read_labels(from_slicer)
    assert_same_places(places(labels, 1), ORGAN)
    assert_same_places(places(labels, 2), LESION)
    assert json.loads(cli("info", from_slicer, "--json")[1])["segments"] == {"1": "organ", "2": "lesion"}
    assert limner.score(Labels(ORGAN, GRID), labels, label=1).dice == 1
    assert "overlap" in cli("convert", from_slicer, tmp_path / "flat.nii.gz")[2]
    assert_same_places(places(limner.read_labels(tmp_path / "flat.nii.gz"), 2), LESION)


def test_filling_keeps_names_and_overlaps(cli, tmp_path):
    drawn = np.isin(np.arange(14), (3, 6, 8))[:, None, None]
    layers = [(ORGAN & drawn) * np.uint16(6), (LESION & drawn) * np.uint16(2035)]
    limner.write(tmp_path / "a.seg.nrrd", overlaid(layers, GRID, NAMES))
    assert cli("fill", tmp_path / "a.seg.nrrd", "-o", tmp_path / "b.seg.nrrd")[0] == 0
    filled = limner.read_labels(tmp_path / "b.seg.nrrd")
    assert filled.segments == NAMES
    assert filled.mask(6)[ORGAN & drawn].all()
    assert (filled.mask(6) & filled.mask(2035))[7].any()


def test_dcmqi_reads_our_dicom_seg(scan, tmp_path):
    limner.write(tmp_path / "seg.dcm", OVERLAPPING, source=limner.Source(scan))
    dcmqi(
        "segimage2itkimage", "--inputDICOM", tmp_path / "seg.dcm", "--outputDirectory", tmp_path, "-t", "nrrd"
    )
    for number, mask in enumerate((ORGAN, LESION), 1):
        image = sitk.ReadImage(tmp_path / f"{number}.nrrd")
        indices = np.argwhere(sitk.GetArrayFromImage(image))[:, ::-1].tolist()
        assert_same_places([image.TransformIndexToPhysicalPoint(index) for index in indices], mask)
    file = pydicom.dcmread(tmp_path / "seg.dcm")
    assert file.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].CodeMeaning == "Liver"
    sources = {one.SOPInstanceUID: one for one in map(pydicom.dcmread, scan.iterdir())}
    for frame in file.PerFrameFunctionalGroupsSequence:
        source = sources[frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
        assert frame.PlanePositionSequence[0].ImagePositionPatient == source.ImagePositionPatient
    back = limner.read_labels(tmp_path / "seg.dcm")
    assert_same_places(places(back, 6), ORGAN)
    assert (back.segments[6].name, back.segments[6].codes) == (NAMES[6].name, LIVER_CODES)
    assert back.segments[6].colour == pytest.approx(NAMES[6].colour, abs=0.02)


def test_we_read_dcmqis_seg_and_one_whose_empty_slices_are_left_out(scan, tmp_path):
    drawn = ORGAN & np.isin(np.arange(14), (4, 6, 8))[:, None, None]
    sitk.WriteImage(to_simpleitk(Labels(drawn.astype(np.int16), GRID)), tmp_path / "in.nrrd")
    code = {"CodeValue": "85756007", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Tissue"}
    segment = {"labelID": 1, "SegmentLabel": "organ", "SegmentAlgorithmType": "MANUAL"}
    segment |= {f"SegmentedProperty{kind}CodeSequence": code for kind in ("Category", "Type")}
    document = {"SeriesNumber": "3", "InstanceNumber": "1", "segmentAttributes": [[segment]]}
    (tmp_path / "in.json").write_text(json.dumps(document))
    dcmqi(
        *("itkimage2segimage", "--inputImageList", tmp_path / "in.nrrd", "--inputDICOMDirectory", scan),
        *("--inputMetadata", tmp_path / "in.json", "--outputDICOM", scan / "seg.dcm"),
    )
    labels = limner.read_labels(scan)
    assert_same_places(places(labels, 1), drawn)
    assert (labels.grid.shape[0], labels.segments[1].name) == (5, "organ")
    assert limner.read(scan).grid.matches(GRID)
    limner.write(tmp_path / "sparse.dcm", labels, source=limner.Source(scan))
    assert pydicom.dcmread(tmp_path / "sparse.dcm").NumberOfFrames == 3
    assert limner.read_labels(tmp_path / "sparse.dcm").grid.matches(labels.grid)


@pytest.mark.parametrize("flaw", ["none", "tilt", "uneven"])
def test_a_command_writes_a_seg_on_an_anonymised_or_irregular_scan(cli, tmp_path, flaw):
    z = np.arange(14.0)
    indices = np.c_[0 * z, (flaw == "tilt") * 0.5 * z, z + (flaw == "uneven") * (z > 6)]
    scan = write_series(tmp_path / "scan", GRID.to_world(indices), FrameOfReferenceUID=None)
    for name in ("a.dcm", "a.nii.gz"):
        assert cli("tissues", scan, "--classes", 2, "--no-bias", "-o", tmp_path / name)[0] == 0
    found, wanted = (limner.read_labels(tmp_path / name) for name in ("a.dcm", "a.nii.gz"))
    acquired = (CENTRES + (GRID.to_world(indices) - CENTRES[:, 0, 0])[:, None, None])[:, 5:-5, 5:-5]
    ours, theirs = (
        one.array[*np.rint(one.grid.to_index(acquired.reshape(-1, 3)) + 1e-3).astype(int).T[::-1]]
        for one in (found, wanted)
    )
    assert np.mean(ours == theirs) > (0.98 if flaw == "tilt" else 0.9999)
    assert np.mean((ours == 2) == ORGAN[:, 5:-5, 5:-5].ravel()) > 0.97


def test_a_seg_on_an_enhanced_scan(tmp_path):
    shared = dataset(
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=TURN.T[:2].ravel().round(8).tolist())],
        PixelMeasuresSequence=[dataset(PixelSpacing=[0.9, 0.7], SliceThickness=2.5)],
    )
    corners = CENTRES[::-1, 0, 0].round(5).tolist()
    save(
        tmp_path / "scan.dcm",
        np.zeros(GRID.shape, np.int16),
        Modality="CT",
        SOPClassUID=pydicom.uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[
            dataset(PlanePositionSequence=[dataset(ImagePositionPatient=c)]) for c in corners
        ],
    )
    limner.write(tmp_path / "seg.dcm", OVERLAPPING, source=limner.Source(tmp_path / "scan.dcm"))
    assert_same_places(places(limner.read_labels(tmp_path / "seg.dcm"), 2035), LESION)


def test_formats_that_cannot_hold_the_result_are_refused_first(refused, tmp_path):
    limner.write(tmp_path / "a.nii", OVERLAPPING)
    assert "DICOM" in refused("tissues", tmp_path / "a.nii", "--classes", 2, "-o", tmp_path / "b.dcm")
    assert "DICOM scan" in refused("convert", tmp_path / "a.nii", tmp_path / "b.dcm")
    limner.convert(tmp_path / "a.nii", tmp_path / "a.stl")
    assert "--reference" in refused("convert", tmp_path / "a.stl", tmp_path / "b.nii")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.nii", "a.stl"]


@pytest.mark.parametrize(("suffix", "reader"), [(".stl", vtk.vtkSTLReader), (".ply", vtk.vtkPLYReader)])
def test_vtk_finds_our_surface_round_the_ball(tmp_path, suffix, reader):
    path = tmp_path / f"a{suffix}"
    limner.write(path, Labels(ORGAN, GRID))
    source = reader(file_name=str(path))
    source.Update()
    points = vtk_to_numpy(source.GetOutput().GetPoints().GetData())
    assert np.linalg.norm(points - GRID.to_world((14, 13, 6)), axis=1).mean() == pytest.approx(8, abs=0.3)
    mass = vtk.vtkMassProperties(input_connection=source.GetOutputPort())
    assert mass.GetVolume() == pytest.approx(ORGAN.sum() * GRID.voxel_volume, rel=0.06)
    assert b"SPACE=LPS" in path.read_bytes()[:80]
    assert limner.score(limner.read_surface(path), Labels(ORGAN, GRID)).dice == 1


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("suffix", [".stl", ".ply"])
def test_we_read_vtks_sphere_in_ras(scan, tmp_path, suffix, text):
    centre = GRID.to_world((14, 13, 6)) * [-1, -1, 1]
    sphere = vtk.vtkSphereSource(center=centre, radius=8, theta_resolution=90, phi_resolution=90)
    writer = vtk.vtkSTLWriter(header="SPACE=RAS") if suffix == ".stl" else vtk.vtkPLYWriter()
    if suffix == ".ply":
        writer.AddComment("SPACE=RAS")
    writer.SetFileType(vtk.VTK_ASCII if text else vtk.VTK_BINARY)
    writer.SetInputConnection(sphere.GetOutputPort())
    writer.SetFileName(str(path := tmp_path / f"a{suffix}"))
    writer.Write()
    limner.convert(path, tmp_path / "a.nii.gz", reference=scan)
    assert (limner.read_labels(tmp_path / "a.nii.gz").array != ORGAN).sum() < 6
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(limner.InputError):
        limner.read_surface(path)


def test_ply_keeps_labels_and_an_open_surface_has_no_inside(scan, tmp_path, refused):
    limner.write(tmp_path / "a.ply", OVERLAPPING)
    limner.convert(tmp_path / "a.ply", tmp_path / "a.seg.nrrd", reference=scan)
    back = limner.read_labels(tmp_path / "a.seg.nrrd")
    assert np.array_equal(back.mask(6), ORGAN)
    assert np.array_equal(back.mask(2035), LESION)
    whole = limner.read_surface(tmp_path / "a.ply")
    limner.write(tmp_path / "open.stl", limner.Surface(whole.vertices, whole.triangles[5:]))
    assert "holes" in refused("convert", tmp_path / "open.stl", tmp_path / "b.nii", "--reference", scan)


def test_points_and_trees_become_markups_and_lines(cli, tmp_path):
    points = CENTRES[3, 4, ::5]
    limner.write(tmp_path / "tree.csv", limner.VesselTree((limner.Branch(0, -1, points, np.full(8, 1.5)),)))
    limner.write_points(tmp_path / "points.csv", points)
    for name, kind in (("tree", "Curve"), ("points", "Fiducial")):
        path = tmp_path / f"{name}.mrk.json"
        assert cli("convert", tmp_path / f"{name}.csv", path)[0] == 0
        document = json.loads(path.read_text())
        (markup,) = document["markups"]
        assert ("markups-schema" in document["@schema"], markup["type"], markup["coordinateSystem"]) == (
            True,
            kind,
            "LPS",
        )
        assert [point["position"] for point in markup["controlPoints"]] == pytest.approx(points, abs=1e-4)
        assert limner.read_points(path) == pytest.approx(points, abs=1e-4)
    limner.convert(tmp_path / "tree.csv", tmp_path / "tree.vtp")
    reader = vtk.vtkXMLPolyDataReader(file_name=str(tmp_path / "tree.vtp"))
    reader.Update()
    assert vtk_to_numpy(reader.GetOutput().GetPoints().GetData()) == pytest.approx(points, abs=1e-4)
