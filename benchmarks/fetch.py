"""`cinesr fetch` from Orthanc into a folder, against DCMTK's getscu, for few and many studies.

python -m benchmarks.fetch
"""

import tempfile
from pathlib import Path

import pydicom

from benchmarks.enhance import measure
from benchmarks.rig import report
from benchmarks.studies import copy_study, parser
from tests.support.peers import NodeProcess, Orthanc, dcmtk, find_program
from tests.support.peers.node import CINESR


def main():
    options = parser(__doc__)
    options.add_argument("--studies", type=int, nargs="+", default=(1, 10))
    arguments = options.parse_args()

    with tempfile.TemporaryDirectory() as name, Orthanc(Path(name, "pacs")) as pacs:
        folder, study_uids = Path(name), []
        pacs.know(NodeProcess(folder / "node"))
        for count in arguments.studies:
            for number in range(len(study_uids), count):
                slices = copy_study(arguments.study, folder / str(number), patient_id=str(number))
                dcmtk.storescu(pacs, folder / str(number))
                study_uids.append(pydicom.dcmread(slices[0][0]).StudyInstanceUID)
            ours, theirs = folder / f"ours-{count}", folder / f"theirs-{count}"
            theirs.mkdir()
            fetch = [*CINESR, "fetch", "--pacs", pacs.address, "--since", "1900-01-01"]
            seconds, _, megabytes = measure([*fetch, "--out", ours])
            again_s = measure([*fetch, "--out", ours])[0]
            getscu = ["env", "TCP_NODELAY=1", find_program("getscu", "dcmtk"), "-S", "-od", theirs]
            getscu += [
                "-aet",
                NodeProcess.ae_title,
                "-aec",
                pacs.ae_title,
                "127.0.0.1",
                str(pacs.port),
            ]
            getscu += ["-k", "QueryRetrieveLevel=STUDY", "-k"]
            peer_s = sum(measure([*getscu, f"StudyInstanceUID={uid}"])[0] for uid in study_uids)
            assert len(list(ours.rglob("*.dcm"))) == len(list(theirs.iterdir())) == pacs.count()
            title = f"{count} studies, {pacs.count()} images; cinesr peaks at {megabytes:.0f} MB"
            ours_s = {"cinesr fetch": seconds, "again: only start-up and queries": again_s}
            report(title, ours_s | {"getscu, given the UIDs": peer_s}, "s")


if __name__ == "__main__":
    main()
