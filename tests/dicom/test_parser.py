"""The splitter against pydicom, on what pydicom writes."""

import random

import pydicom
import pytest
from pydicom import uid

from cinesr.dicom.errors import InputError
from cinesr.dicom.io.instance import open_instance
from tests.support.variants import cine, enhanced


def ours(tags):
    return {
        tag: [ours(item) for item in tags.items(tag)] if element[0] == "SQ" else element[1]
        for tag in tags.elements
        for element in [(tags.value(tag)[0], tags.elements[tag][1])]
    }


def theirs(dataset):
    raw = {tag: dataset.get_item(tag, keep_deferred=True).value or b"" for tag in dataset.keys()}  # noqa: SIM118
    return {
        tag: [theirs(item) for item in dataset[tag].value] if dataset[tag].VR == "SQ" else value
        for tag, value in raw.items()
    }


def written(file, syntax, undefined):
    instance = enhanced(cine(), share_geometry=False)
    instance.EncapsulatedDocument = bytes(100_000)  # takes the header past the first read
    for element in instance.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = undefined()
            for item in element.value:
                item.is_undefined_length_sequence_item = undefined()
    instance.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(file, instance, enforce_file_format=True)
    return file


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_sequences_of_any_kind_of_length_are_split_as_pydicom_splits_them(tmp_path, syntax):
    chance = random.Random(0)
    file = written(tmp_path / "image.dcm", syntax, lambda: chance.random() < 0.7)
    instance = open_instance(file)
    assert ours(instance.tags) == theirs(pydicom.dcmread(file, stop_before_pixels=True))
    assert file.read_bytes()[instance.pixels_at :] == pydicom.dcmread(file).PixelData


def test_a_file_that_ends_inside_a_sequence_is_damaged(tmp_path):
    file = written(tmp_path / "image.dcm", uid.ExplicitVRLittleEndian, lambda: True)
    with pytest.raises(InputError, match="cut short"):
        open_instance(file.read_bytes()[: open_instance(file).pixels_at - 100])
