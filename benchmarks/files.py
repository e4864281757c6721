"""Reading a DICOM series, beside SimpleITK."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk

import limner
from benchmarks.data import DATA
from benchmarks.measuring import print_table, python, timed

_PEER = "import SimpleITK as s, sys; s.ReadImage(s.ImageSeriesReader.GetGDCMSeriesFileNames(sys.argv[1]))"


def _copy(source: Path, folder: Path, times: int = 1, codec: str | None = None) -> Path:
    """As scanners store CT: 12 unsigned bits, an intercept, and 150 more elements in each header."""
    import gdcm

    folder.mkdir()
    for path in source.iterdir():
        file = pydicom.dcmread(path)
        file.set_pixel_data((file.pixel_array + 1024).clip(0, 4095).astype(np.uint16), "MONOCHROME2", 12)
        file.RescaleIntercept, height = -1024, file.ImagePositionPatient[2]
        for number in range(150):
            file.private_block(0x19, "vendor", create=True).add_new(number, "LO", f"setting {number}")
        for copy in range(times):
            file.ImagePositionPatient[2] = round(height + 1.6 * copy / times, 4)
            file.SOPInstanceUID = pydicom.uid.generate_uid()
            file.save_as(target := folder / f"{path.name}-{copy}")
        if codec:
            reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
            reader.SetFileName(str(target))
            reader.Read()
            change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, codec)))
            change.SetInput(reader.GetImage())
            change.Change()
            writer.SetFileName(str(target))
            writer.SetFile(reader.GetFile())
            writer.SetImage(change.GetOutput())
            writer.Write()
    return folder


def dicom() -> None:
    real, rows = DATA / "liver-dicom" / "ct", []
    with tempfile.TemporaryDirectory() as name:
        for title, folder in {
            "3D-IRCADb, 119 slices": real,
            "With a scanner's header and rescale": _copy(real, Path(name) / "usual"),
            "The same, 1,190 slices": _copy(real, Path(name) / "large", 10),
            "JPEG lossless": _copy(real, Path(name) / "jpeg", codec="JPEGLosslessProcess14_1"),
            "JPEG 2000": _copy(real, Path(name) / "j2k", codec="JPEG2000Lossless"),
        }.items():

            def peer(folder: Path = folder) -> sitk.Image:
                return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))

            equal = np.array_equal(limner.read(folder).array, sitk.GetArrayFromImage(peer()))
            ours, theirs = np.min([(timed(limner.read, folder)[1], timed(peer)[1]) for _ in range(4)], axis=0)
            cold, peak = python("-c", "import limner, sys; limner.read(sys.argv[1])", folder)
            peer_cold, peer_peak = python("-c", _PEER, folder)
            rows.append(
                {
                    "Series": title,
                    "limner, s": ours,
                    "SimpleITK, s": theirs,
                    "In a new process": f"{cold:.2f} against {peer_cold:.2f}",
                    "GB": f"{peak:.2f} against {peer_peak:.2f}",
                    "Equal voxels": equal,
                }
            )
    print_table(rows)


BENCHMARKS = {"dicom": dicom}
