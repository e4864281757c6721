import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy import ndimage

import limner

VOLUME = np.random.default_rng(0).integers(0, 1000, (6, 8, 10)).astype(np.int16)


def dataset(**tags):
    result = pydicom.Dataset()
    result.update(tags)
    return result


def save(path, pixels, position=None, photometric="MONOCHROME2", **tags):
    file = dataset(
        SOPClassUID=CTImageStorage, SeriesInstanceUID="1.2.3", SeriesNumber=1, PatientName="Secret^Name"
    )
    if position is not None:
        file.ImagePositionPatient = [round(float(x), 5) for x in position]
        file.ImageOrientationPatient, file.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.8, 0.5]
    file.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    file.update(tags)
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.save_as(path, enforce_file_format=True)


@pytest.fixture
def series(tmp_path):
    for name, z in zip("dbfaec", range(6), strict=True):
        jitter = [1, 1e-6 * z, 0, 0, 1, 0]
        save(
            tmp_path / name,
            VOLUME[z],
            (5, 6, 7 + 2 * z),
            InstanceNumber=z % 3,
            ImageOrientationPatient=jitter,
        )
    return tmp_path


def assert_is_the_volume(image):
    assert np.array_equal(image.array, VOLUME)
    assert image.grid.to_world([1, 1, 1]) == pytest.approx([5.5, 6.8, 9], abs=1e-4)


def test_order_is_by_position_and_clutter_is_ignored(series):
    (series / "notes.txt").write_text("hello")
    shutil.copy(series / "a", series / "a copy")
    save(series / "again", VOLUME[2], (5, 6, 11))
    save(series / "scout", VOLUME[0], (0, 0, 0), ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    assert_is_the_volume(limner.read(series))


def test_several_series_are_listed_and_one_can_be_picked(series, refused):
    save(
        series / "other",
        VOLUME[0],
        (0, 0, 0),
        SeriesInstanceUID=generate_uid(),
        SeriesNumber=7,
        SeriesDescription="scout",
    )
    message = refused("info", series)
    assert all(word in message for word in ("--series", "7 (scout, 1 files)", "6 files"))
    assert "Secret" not in message
    assert_is_the_volume(limner.read(series, series="1"))


def test_phases_make_a_sequence(tmp_path, refused):
    for phase, z in np.ndindex(2, 6):
        save(tmp_path / f"{z}{1 - phase}", VOLUME[z] + phase, (5, 6, 7 + 2 * z), TriggerTime=40 * phase)
    sequence = limner.read(tmp_path)
    assert (len(sequence), sequence.frame_time) == (2, 0.04)
    assert_is_the_volume(limner.read_image(tmp_path, frame=0))
    (tmp_path / "30").unlink()
    assert "incomplete" in refused("info", tmp_path)


@pytest.mark.parametrize(
    ("tilt", "heights", "cause"), [(0.3, range(12), "tilt"), (0, [0, 1, 2, 3, 5, 6, 7, 8, 10, 11], "missing")]
)
def test_anatomy_stays_in_its_true_place(tmp_path, caplog, tilt, heights, cause):
    rows, columns = np.indices((30, 30))
    for z in heights:  # a ramp in patient space, which linear interpolation keeps exactly
        save(
            tmp_path / str(z),
            (50 * columns + 100 * (0.8 * rows + tilt * z) + 30 * z).round().astype(np.int16),
            (0, tilt * z, z),
        )
    image = limner.read(tmp_path)
    index = image.grid.to_index([[7, 12, 4.0], [3, 9, 9.0]]).T[::-1]
    assert ndimage.map_coordinates(image.array, index, order=1) == pytest.approx([2020, 1470], abs=1)
    assert cause in caplog.text


def test_each_slice_has_its_own_rescale(tmp_path):
    for z in range(6):
        save(tmp_path / str(z), VOLUME[z], (0, 0, z), RescaleSlope=1 + z / 4, RescaleIntercept=-1024)
    assert np.allclose(limner.read(tmp_path).array, VOLUME * (1 + np.arange(6) / 4)[:, None, None] - 1024)


def test_enhanced_multi_frame(tmp_path):
    shared = dataset(
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[dataset(PixelSpacing=[0.8, 0.5])],
    )
    frames = [
        dataset(PlanePositionSequence=[dataset(ImagePositionPatient=[5, 6, 17 - 2 * n])]) for n in range(6)
    ]
    save(
        tmp_path / "a",
        VOLUME[::-1].copy(),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
    )
    assert_is_the_volume(limner.read(tmp_path / "a"))


@pytest.mark.parametrize("kind", [np.uint8, np.uint16, np.int16])
@pytest.mark.parametrize("codec", ["JPEG", "JPEG2000"])
def test_lossless_compression(tmp_path, refused, codec, kind):
    pixels, path = np.random.default_rng(0).integers(-900, 900, (64, 80)).astype(kind), tmp_path / "a.dcm"
    sitk.WriteImage(sitk.GetImageFromArray(pixels), path, useCompression=True, compressor=codec)
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(limner.read(path).array, pixels)
    path.write_bytes(path.read_bytes()[:-900])
    assert "cut short" in refused("info", path)


@pytest.mark.parametrize("signed", [False, True])
def test_unused_bits_and_wide_rescales_against_pydicom(tmp_path, signed):
    stored = (
        np.random.default_rng(0).integers(0, 2**16, (3, 60, 60)).astype(np.int16 if signed else np.uint16)
    )
    for z, (slope, intercept) in enumerate([(1, -1024), (-3, 100), (40, 40000)]):
        save(
            tmp_path / str(z),
            stored[z],
            (0, 0, z),
            BitsStored=12,
            RescaleSlope=slope,
            RescaleIntercept=intercept,
        )
    files = [pydicom.dcmread(tmp_path / str(z)) for z in range(3)]
    wanted = [pydicom.pixels.apply_modality_lut(file.pixel_array, file) for file in files]
    assert np.array_equal(limner.read(tmp_path).array, wanted)


def test_monochrome1_is_read_as_displayed(tmp_path):
    save(tmp_path / "a", np.array([[0, 200]], np.uint8), photometric="MONOCHROME1")
    assert limner.read(tmp_path / "a").array.tolist() == [[255, 55]]


def test_ultrasound_colours_size_and_frame_time(tmp_path):
    region = dataset(
        PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.03, PhysicalDeltaY=0.04
    )
    red = np.tile(np.array([76, 85, 255], np.uint8), (2, 4, 4, 1))
    save(tmp_path / "a", red, photometric="YBR_FULL", SequenceOfUltrasoundRegions=[region], FrameTime=20)
    cine = limner.read(tmp_path / "a")
    assert cine.array[1, 0, 0].tolist() == pytest.approx([255, 0, 0], abs=1)
    assert (*cine.grid.spacing, cine.frame_time) == pytest.approx((0.3, 0.4, 0.02))


@pytest.mark.parametrize("kept", [140, 400, -20])
def test_a_truncated_slice_is_named(series, refused, kept):
    (series / "c").write_bytes((series / "c").read_bytes()[:kept])
    assert ": c is " in refused("info", series)


def test_real_series_against_simpleitk(real_data):
    folder = real_data / "liver-dicom" / "ct"
    theirs, ours = (
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))),
        limner.read(folder),
    )
    assert np.array_equal(ours.array, sitk.GetArrayViewFromImage(theirs))
    assert ours.grid.spacing == pytest.approx(theirs.GetSpacing())
