from datetime import date

import pytest
from pydicom import Dataset, uid

import cinesr
from cinesr.dicom.cine.selection import ALL_VIEWS, DEFAULT_RULES, Rules, skip_reason
from cinesr.dicom.cine.series import plan_series
from cinesr.dicom.headers.read_header import read_header
from cinesr.folders import read_folder
from cinesr.phantom import Phantom
from tests.support import variants
from tests.support.variants import changed, cine, private

FOUR_CHAMBER = [0.718100, 0.695940, 0.0, -0.631584, 0.651694, 0.419993]
AXIAL = [1, 0, 0, 0, 1, 0]
PIG = [0.981407, -0.103243, -0.161808, 0, 0.842992, -0.537926]


def series(slices=1, phases=10, name="", **changes):
    return cine(
        Phantom(slices, phases, (16, 16)), SeriesDescription=name, ProtocolName=name, **changes
    )


def reason(images, rules=DEFAULT_RULES, **context):
    headers = [read_header(image) for image in images]
    found = plan_series(headers, rules, **context)
    assert bool(found.slices) != bool(found.skip_reason)
    # An instance is given up by itself only where its whole series is.
    assert found.skip_reason or not skip_reason(headers[0], rules, **context)
    return found.skip_reason


@pytest.mark.parametrize(
    "name",
    [
        "SSFP-CINE SAx",
        "CINE_segmented_SAX_b3",
        "sBTFE_BH SA",
        "Short Axis FIESTA",
        "SAXcine",
        "cine KA",
    ],
)
def test_a_short_axis_name_is_believed_over_the_plane(name):
    assert reason(series(name=name, ImageOrientationPatient=FOUR_CHAMBER)) is None


@pytest.mark.parametrize(
    "name", ["cine_2CH", "3ch", "cine4ch", "FIESTA 4 Chamber", "LAx", "HLA", "VLA", "LVOT", "RVOT"]
)
def test_a_long_axis_name_is_believed_over_the_plane(name):
    assert reason(series(name=name)) == "a long-axis view, by its name"
    assert reason(series(name=name), ALL_VIEWS) is None


@pytest.mark.parametrize(
    "name",
    ["", "cine_trufi_retro", "SA from 4CH", "cine post perfusion", "relax", "cine 32ch", "SR cine"],
)
def test_without_a_view_in_the_name_the_plane_decides(name):
    assert reason(series(name=name)) is None
    for plane in FOUR_CHAMBER, AXIAL:
        assert "by its orientation" in reason(series(name=name, ImageOrientationPatient=plane))


@pytest.mark.parametrize("name", ["", "FIESTA"])
@pytest.mark.parametrize("exam", ["Aortic valve/4", "ARVC RVOT", "Stress perfusion", "SA function"])
def test_ges_protocol_names_the_examination_not_the_series(name, exam):
    def ge(**changes):
        images = series(name=name, Manufacturer="GE MEDICAL SYSTEMS", **changes)
        return changed(images, ProtocolName=exam)

    assert reason(ge()) is None
    assert "by its orientation" in reason(ge(ImageOrientationPatient=FOUR_CHAMBER))


@pytest.mark.parametrize(("protocol", "expected"), [("WIP 4CH", "long-axis"), ("sTAG", "tagging")])
def test_other_vendors_protocol_stands_in_for_a_description(protocol, expected):
    assert expected in reason(changed(series(Manufacturer="Philips"), ProtocolName=protocol))


@pytest.mark.parametrize(
    "changes",
    [{"name": "SA FIESTA post perf"}, {"name": "sBTFE_SA_pre-LGE"}, {"SequenceName": "ssfp_v2"}],
)
def test_a_cine_is_not_taken_for_what_its_name_only_mentions(changes):
    assert reason(series(**changes)) is None


def test_an_unusual_plane_is_short_axis_only_in_a_stack():
    assert reason(series(8, 4, ImageOrientationPatient=PIG)) is None
    assert "long-axis" in reason(series(1, 4, ImageOrientationPatient=PIG))
    assert "neither" in reason(series(8, 4, ImageOrientationPatient=[1, 0, 0, 0, 0, -1]))


def test_the_short_axis_slices_of_a_mixed_series_are_taken():
    other = series(ImageOrientationPatient=FOUR_CHAMBER, SOPInstanceUID=variants.new_uid)
    found = plan_series([read_header(image) for image in series() + other])
    assert (len(found.found), len(found.slices)) == (2, 1)


def number(image):
    return image.InstanceNumber


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"TriggerTime": lambda i: 900 * number(i)}, "many heartbeats"),
        (
            {"TriggerTime": lambda i: 900 * number(i), "CardiacNumberOfImages": None},
            "many heartbeats",
        ),
        (
            {"TriggerTime": 200, "AcquisitionTime": lambda i: f"1200{number(i):02}"},
            "many heartbeats",
        ),
        (
            {
                "TriggerTime": lambda i: 200 + 2.5 * (number(i) % 3),
                "AcquisitionTime": lambda i: f"1200{number(i):02}",
                "CardiacNumberOfImages": 1,
            },
            "many heartbeats",
        ),
        ({"TriggerTime": lambda i: 600 + number(i)}, "one moment"),
        ({"TriggerTime": lambda i: 600 + 2.5 * number(i), "phases": 3}, "one moment"),
        ({"InversionTime": lambda i: 100 + 80 * number(i)}, "inversion time changes"),
        ({"EchoTime": lambda i: 2 * number(i)}, "echo time changes"),
        ({"ScanningSequence": ["GR", "IR"]}, "late enhancement"),
        ({"phases": 1, "slices": 5}, "one frame a slice"),
        ({"TriggerTime": None, "CardiacNumberOfImages": None}, "no times"),
        ({"ImageType": ["DERIVED", "PRIMARY", "T1 MAP"]}, "map"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localiser"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "P", "RETRO"]}, "not a magnitude"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "R_FFE", "R", "FFE"]}, "not a magnitude"),
        ({"ComplexImageComponent": "IMAGINARY"}, "not a magnitude"),
        ({"NumberOfFrames": 16}, "a classic MR image of 16 frames"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "PHASE CONTRAST M", "P", "PCA"]}, "flow"),
        ({"SequenceName": "*fl2d1_v150in"}, "flow"),
        ({"ScanOptions": ["VASCPC_GEMS", "CG"]}, "flow"),
        ({"SequenceName": "*fl2d1_9_grid8"}, "tagging"),
        ({"TagSpacingFirstDimension": 7.0}, "tagging"),
        ({"name": "cine SA tagging"}, "tagging"),
        ({"name": "fl2d9_grid_sa"}, "tagging"),
        ({"name": "sQFLOW"}, "flow"),
        ({"name": "SA T1 map post Gd"}, "map"),
        ({"name": "SA post tagging"}, "tagging"),
        ({"name": "SA rest perfusion"}, "perfusion"),
        ({"name": "PSIR SA"}, "late enhancement"),
        ({"name": "TI-Scout SA"}, "TI scout"),
        ({"name": "3-plane loc"}, "localiser"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "DRS"]}, "with AI"),
        (
            {"SOPClassUID": uid.BasicTextSRStorage, "PixelData": None},
            "not an MR image (Basic Text SR)",
        ),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage}, "Secondary Capture"),
        ({"SOPClassUID": "1.3.12.2.1107.5.9.1"}, "vendor's own"),
        ({"ImagePositionPatient": None}, "position"),
        ({"PixelSpacing": [0, 0]}, "spacing"),
        ({"PhotometricInterpretation": "PALETTE COLOR"}, "colour"),
    ],
)
def test_what_is_not_a_cine_is_skipped_in_any_view(changes, expected):
    assert expected in reason(series(**changes), ALL_VIEWS)


@pytest.mark.parametrize(
    ("tag", "creator", "vr", "on", "off"),
    [
        (0x004310CA, "GEMS_PARM_01", "LO", ["0.75", "High"], ""),
        (0x20051110, "Philips MR Imaging DD 008", "CS", "CS_SENSE_AI", "CS_SENSE"),
        (0x00211175, "SIEMENS MR SDI 02", "CS", ["ORIGINAL", "DRB"], ["ORIGINAL", "CINE"]),
    ],
)
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_vendors_private_ai_flags(tag, creator, vr, on, off, syntax):
    def flagged(value):
        images = private(series(), tag, creator, vr, value)
        changed([image.file_meta for image in images], TransferSyntaxUID=syntax)
        return images

    assert "with AI" in reason(flagged(on))
    assert reason(flagged(off)) is None


def test_single_frames_with_one_slice_repeated_are_not_a_cine():
    images = series(5, 2, CardiacNumberOfImages=None)
    assert "one frame a slice" in reason(images[::2] + images[1:2])


def test_the_first_frames_of_a_cine_without_a_count_are_not_given_up():
    assert reason(series(1, 30, CardiacNumberOfImages=None)[:3]) is None


@pytest.mark.parametrize("block", [0x11, 0x17])
@pytest.mark.parametrize("in_each_frame", [False, True])
def test_smartspeed_is_found_by_its_creator_in_any_block(block, in_each_frame):
    instance = variants.enhanced(series())
    instance.add_new(0x20050016, "LO", "Philips MR Imaging DD 002")
    instance.add_new(0x20051610, "CS", "NONE")
    assert reason([instance]) is None
    holder = Dataset() if in_each_frame else instance
    holder.add_new(0x20050000 | block, "LO", "Philips MR Imaging DD 008")
    holder.add_new(0x20050010 | block << 8, "CS", "CS_SENSE_AI")
    if in_each_frame:
        groups = instance.PerFrameFunctionalGroupsSequence
        private(groups, 0x2005140F, "Philips MR Imaging DD 005", "SQ", [holder])
    assert "with AI" in reason([instance])


def test_the_element_of_another_creator_is_not_taken_for_a_flag():
    images = private(series(), 0x2001101C, "Philips Imaging DD 002", "CS", "INV")
    assert reason(images) is None


@pytest.mark.parametrize(
    "encode_velocity",
    [
        lambda images: changed(images, SequenceName="*fl2d1_v150in"),
        lambda images: changed(images, ImageType=["ORIGINAL", "PRIMARY", "VELOCITY MAP", "P"]),
        lambda images: changed(images, VelocityEncodingMaximumValue=150.0),
        lambda images: private(images, 0x2001101A, "Philips Imaging DD 001", "FL", [0, 0, 150]),
    ],
)
def test_phase_images_that_encode_velocity_unmask_the_magnitudes_of_their_series(encode_velocity):
    phase = series(ImageType=["ORIGINAL", "PRIMARY", "P"], SOPInstanceUID=variants.new_uid)
    assert reason(series() + phase) is None
    assert "flow" in reason(series() + encode_velocity(phase))


def test_a_capture_in_a_cines_series_does_not_spoil_it():
    capture = series(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.1")[:1]
    assert reason(series() + capture) is None


@pytest.mark.parametrize("stripped", ["ContributingEquipmentSequence", "DerivationDescription"])
@pytest.mark.parametrize("multi_frame", [False, True])
def test_our_own_output_is_known_even_when_renamed(multi_frame, stripped):
    output = cinesr.enhance([variants.enhanced(cine())] if multi_frame else cine())
    changed(
        output, SeriesDescription="SAx", ProtocolName="SAx", ImageComments=None, **{stripped: None}
    )
    assert reason(output, Rules(also_descriptions=("*",))) == "already enhanced by cinesr"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (Rules(calling_aes=("mr*",), descriptions=("*STRESS*",), max_study_age_days=10), None),
        (Rules(calling_aes=("CT1",)), "sender"),
        (Rules(skip_calling_aes=("MR1",)), "sender"),
        (Rules(descriptions=("*rest",)), "description"),
        (Rules(skip_descriptions=("*stress*",)), "description"),
        (Rules(max_study_age_days=9), "older than the site's limit of 9 days"),
        (Rules(views=("long-axis",)), "a short-axis view"),
        (Rules(views=(), also_descriptions=("sa *",)), None),
    ],
)
def test_site_rules(rules, expected):
    found = reason(series(name="SA stress"), rules, calling_ae="MR1", today=date(2000, 1, 11))
    assert expected in found if expected else found is None


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_a_malformed_date_is_not_too_old():
    assert reason(series(StudyDate="20120000"), Rules(max_study_age_days=1)) is None


def test_of_all_real_files_exactly_the_short_axis_cines_are_chosen(images):
    found = read_folder(images)
    chosen = {
        file for series in found.series if series.is_ready for file in series.contents.values()
    }
    patterns = "train/SCD*/*", "train/pig-short-axis/*", "validation/*/*", "test/*/short-axis/*/*"
    assert chosen == {file for pattern in patterns for file in images.glob(pattern)}
    assert not found.refused
    assert not any(series.stack_problem for series in found.series)
    assert all(s.cyclic and s.state == "complete" for x in found.series for s in x.plan.slices)
