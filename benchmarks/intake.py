"""Indexing DICOM files beside SimpleITK's series scan, and `client check` cold and warm. Linux only.

The exports are copies of a real PROSTATEx exam with new IDs, so their headers and T2 are of real size.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pydicom
import SimpleITK as sitk

from benchmarks.public_data import DATA, MISSING
from client.exports import SharedExport
from client.index import Index
from common.imaging.dicom.series import stacks_in

EXAM, ID = DATA / "prostatex/ProstateX-0000", b"ProstateX-0000"
CONFIG = 'name = "s"\n[data]\ntable = "t.csv"\nt2 = "{t2}"\nprostate_mask = "masks/{{patient}}.nii.gz"\n'


def write_export(folder, count, files):
    """Each patient has UIDs of its own, and a first and last pixel that make its scan unlike the others."""
    patients = [f"Patient-{number:06}" for number in range(count)]
    (folder / "masks").mkdir(parents=True)
    for file in files:
        content, header = file.read_bytes(), pydicom.dcmread(file, stop_before_pixels=True)
        uids = [header[key].value.encode() for key in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")]
        for number, patient in enumerate(patients):
            copy = content.replace(ID, patient.encode())[:-2] + number.to_bytes(2, "little")
            for uid in uids:
                copy = copy.replace(uid, b"9%06d" % number + uid[7:])
            (path := folder / "mri" / patient / file.relative_to(EXAM)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(copy)
    for patient in patients:
        (folder / f"masks/{patient}.nii.gz").symlink_to(DATA / "prostatex/masks/ProstateX-0000_prostate.nii.gz")
    (folder / "t.csv").write_text("patient,epe\n" + "".join(f"{p},{i % 2}\n" for i, p in enumerate(patients)))
    os.sync()
    return patients


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def compare_indexing(folder, total):
    files = sorted(EXAM.rglob("*.dcm"))
    patients = write_export(folder, -(-total // len(files)), files)

    def ours():
        index = Index(folder / "cache")
        export = SharedExport(str(folder / "mri"), patients, index)
        index.fill("benchmark")
        return sum(len({stack.series.uid for stack in stacks_in(export.of(p).parts)}) for p in patients)

    def theirs():
        # The least that it can do: one pass, that lists each folder's series but neither orders nor describes them.
        scan = sitk.ImageSeriesReader.GetGDCMSeriesIDs
        return sum(len(scan(root)) for root, _, names in os.walk(folder / "mri") if names)

    (their_series, their_seconds), (our_series, our_seconds) = timed(theirs), timed(ours)
    assert our_series == their_series
    print(
        f"{len(patients) * len(files):,} files in {our_series:,} series: SimpleITK {their_seconds:.1f} s, "
        f"ours {our_seconds:.1f} s, ratio {their_seconds / our_seconds:.1f}",
        flush=True,
    )


def tree_memory_mb(pid):
    """Of a process and its workers together."""
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        children = (
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        )
        return own + sum(map(tree_memory_mb, children))
    return 0


def run_check(config, count):
    command = [Path(sys.executable).with_name("client"), "check", "--site", config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, tree_memory_mb(process.pid))
            time.sleep(0.02)
        assert f"epe: {count} of {count}" in process.stdout.read()
    return peak


def time_checks(folder, count):
    write_export(folder, count, sorted(EXAM.glob("*/*t2tsetra*/*")) + sorted(EXAM.glob("*/*ADC*/*")))
    (config := folder / "s.toml").write_text(CONFIG.format(t2="mri/{patient}"))
    (peak, first), (_, second) = (timed(lambda: run_check(config, count)) for _ in range(2))
    print(
        f"{count:5} patients: first {first:.1f} s, second {second:.2f} s ({second / first:.1%}), peak {peak:.0f} MB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--patients", type=int, nargs="*", default=[100, 1000])
    options = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(MISSING)
    for measure, size in [(compare_indexing, options.files), *((time_checks, count) for count in options.patients)]:
        if size:
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), size)


if __name__ == "__main__":
    main()
