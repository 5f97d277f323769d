"""Rewrites a clean cine as scanners and archives also store it.

Pixels are converted by DCMTK, GDCM, OpenJPH and highdicom, so that the reader is not checked
against its own author.
"""

import copy
import subprocess
from io import BytesIO

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from cinesr.phantom import Phantom
from tests.support.peers import dcmtk, find_program

PHASES = 6
CLEAN = Phantom(slices=2, phases=PHASES, matrix=(64, 80), acquired=(48, 80))


def cine(phantom=CLEAN, **changes):
    return changed(phantom.datasets(), **changes)


def changed(images, **changes):
    """Sets attributes in place. None deletes one; a function gets the image."""
    for image in images:
        for keyword, value in changes.items():
            if value is None:
                image.pop(keyword, None)
            else:
                setattr(image, keyword, value(image) if callable(value) else value)
    return images


def private(images, tag, creator, vr, value):
    for image in images:
        image.private_block(tag >> 16, creator, create=True).add_new(tag & 0xFF, vr, value)
    return images


def new_uid(_image=None):
    return uid.generate_uid()


def phase_of(image):
    return (image.InstanceNumber - 1) % PHASES


def slice_of(image):
    return (image.InstanceNumber - 1) // PHASES


def set_pixels(image, values, dtype, **attributes):
    image.add_new("PixelData", "OW", np.ascontiguousarray(values).astype(dtype).tobytes())
    bits = attributes.pop("BitsStored", 8 * np.dtype(dtype).itemsize)
    image.BitsAllocated, image.BitsStored, image.HighBit = (
        8 * np.dtype(dtype).itemsize,
        bits,
        bits - 1,
    )
    image.PixelRepresentation = int(np.dtype(dtype).kind == "i")
    image.Rows, image.Columns = np.shape(values)[-2:]
    for extreme in ("SmallestImagePixelValue", "LargestImagePixelValue"):
        image.pop(extreme, None)
    image.update(attributes)
    return image


def flattened(instance, index):
    """A frame's attributes at one level, read by pydicom alone."""
    if "SharedFunctionalGroupsSequence" not in instance:
        return instance
    flat = Dataset()
    flat.InstanceNumber = instance.InstanceNumber
    shared, own = instance.SharedFunctionalGroupsSequence, instance.PerFrameFunctionalGroupsSequence
    for group in (*shared[0], *own[index]):
        if group.VR == "SQ" and group.value:
            flat.update(group[0])
    return flat


def as_bytes(image):
    stream = BytesIO()
    image.save_as(stream, enforce_file_format=True)
    return stream.getvalue()


def save(images, folder):
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"IM{number:04}" for number in range(len(images))]
    for image, file in zip(images, files, strict=True):
        file.write_bytes(as_bytes(image))
    return files


def _dcmtk(*command):
    return lambda file: dcmtk.run(*command, file, file)


def _gdcm(*options):
    def convert(file):
        result = file.with_name(file.name + "-gdcm")
        subprocess.run(
            [find_program("gdcmconv", "libgdcm-tools"), *options, file, result], check=True
        )
        result.replace(file)

    return convert


def _htj2k(file):
    image = pydicom.dcmread(file)
    raw, compressed = file.with_suffix(".yuv"), file.with_suffix(".j2c")
    frames = []
    for frame in image.pixel_array.reshape(-1, image.Rows, image.Columns):
        raw.write_bytes(frame.tobytes())
        options = (
            f"-dims {{{image.Columns},{image.Rows}}} -num_comps 1 -downsamp {{1,1}} -signed false "
            f"-bit_depth {image.BitsStored} -reversible true -num_decomps 3"
        )
        program = find_program("ojph_compress", "openjph-tools")
        command = [program, "-i", raw, "-o", compressed, *options.split()]
        subprocess.run(command, check=True, capture_output=True)
        frames.append(compressed.read_bytes())
    raw.unlink()
    compressed.unlink()
    image.add_new("PixelData", "OB", encapsulate(frames))
    image.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    image.save_as(file)


# Each converts a file in place.
LOSSLESS = {
    "implicit": _dcmtk("dcmconv", "+ti"),
    "open-ended sequences and group lengths": _dcmtk("dcmconv", "+te", "-e", "+g"),
    "big-endian": _dcmtk("dcmconv", "+tb"),
    "deflated": _dcmtk("dcmconv", "+td"),
    "no file meta information": _dcmtk("dcmconv", "-F", "+ti"),
    "RLE": _dcmtk("dcmcrle"),
    "JPEG lossless": _dcmtk("dcmcjpeg", "+e1"),
    "JPEG lossless in fragments": _dcmtk("dcmcjpeg", "+el", "+fs", "1", "-ot"),
    "JPEG-LS": _dcmtk("dcmcjpls"),
    "JPEG lossless by GDCM": _gdcm("--jpeg"),
    "JPEG 2000": _gdcm("--j2k"),
    "HTJ2K": _htj2k,
}


def legacy_converted(images):
    from highdicom.legacy import LegacyConvertedEnhancedMRImage

    converted = LegacyConvertedEnhancedMRImage(
        images,
        series_instance_uid=images[0].SeriesInstanceUID,
        series_number=images[0].SeriesNumber,
        sop_instance_uid=new_uid(),
        instance_number=1,
    )
    return pydicom.dcmread(BytesIO(as_bytes(converted)))


def _item(**attributes):
    item = Dataset()
    item.update(attributes)
    return [item]


def enhanced(images, number=1, template=None, share_geometry=True):
    """One Enhanced MR instance with the frames of `images`, in the order given.

    `template`, a scanner's own instance of any anatomy, supplies all that a cine does not change.
    """
    first = images[0]
    instance = copy.deepcopy(template) if template else _bare_enhanced(first)
    instance.update(_GATED)
    for keyword in _IDENTITY:
        instance[keyword] = copy.deepcopy(first[keyword])
    instance.SOPInstanceUID, instance.InstanceNumber = new_uid(), number
    instance.NumberOfFrames = len(images)
    instance.CardiacRRIntervalSpecified = float(first.NominalInterval)
    pixels = np.stack([image.pixel_array for image in images])
    set_pixels(instance, pixels, "<u2", BitsStored=12)
    shared, model = (
        instance.SharedFunctionalGroupsSequence[0],
        instance.PerFrameFunctionalGroupsSequence[0],
    )
    matrix = first.AcquisitionMatrix
    shared.MRFOVGeometrySequence = _item(
        InPlanePhaseEncodingDirection="COLUMN" if matrix[0] else "ROW",
        MRAcquisitionFrequencyEncodingSteps=matrix[0] or matrix[1],
        MRAcquisitionPhaseEncodingStepsInPlane=matrix[2] or matrix[3],
        PercentSampling=100,
        PercentPhaseFieldOfView=100,
    )
    positions = sorted({tuple(image.ImagePositionPatient) for image in images})
    instance.PerFrameFunctionalGroupsSequence = [copy.deepcopy(model) for _ in images]
    for image, groups in zip(images, instance.PerFrameFunctionalGroupsSequence, strict=True):
        position = tuple(image.ImagePositionPatient)
        phase = (image.InstanceNumber - 1) % image.CardiacNumberOfImages
        _describe(groups, image, positions.index(position) + 1, phase + 1)
        geometry, other = (shared, groups) if share_geometry else (groups, shared)
        changed([other], PlaneOrientationSequence=None, PixelMeasuresSequence=None)
        geometry.PlaneOrientationSequence = _item(
            ImageOrientationPatient=image.ImageOrientationPatient
        )
        geometry.PixelMeasuresSequence = _item(
            PixelSpacing=image.PixelSpacing, SliceThickness=image.SliceThickness
        )
    instance.DimensionOrganizationSequence = _item(DimensionOrganizationUID="1.2.3")
    instance.DimensionIndexSequence = [
        _item(
            DimensionOrganizationUID="1.2.3",
            DimensionIndexPointer=pointer,
            FunctionalGroupPointer="FrameContentSequence",
        )[0]
        for pointer in ("StackID", "InStackPositionNumber", "TemporalPositionIndex")
    ]
    return instance


def _describe(groups, image, position, phase):
    groups.FrameContentSequence = _item(
        FrameAcquisitionDateTime="20000101120000",
        FrameReferenceDateTime="20000101120000",
        FrameAcquisitionDuration=8000.0,
        StackID="1",
        InStackPositionNumber=position,
        TemporalPositionIndex=phase,
        DimensionIndexValues=[1, position, phase],
    )
    groups.PlanePositionSequence = _item(ImagePositionPatient=image.ImagePositionPatient)
    groups.CardiacSynchronizationSequence = _item(
        NominalCardiacTriggerDelayTime=float(image.TriggerTime),
        RRIntervalTimeNominal=float(image.NominalInterval),
    )
    groups.PixelValueTransformationSequence = _item(
        RescaleIntercept=image.get("RescaleIntercept", 0),
        RescaleSlope=image.get("RescaleSlope", 1),
        RescaleType="US",
    )


def _bare_enhanced(image):
    instance = Dataset()
    instance.file_meta = copy.deepcopy(image.file_meta)
    for element in image.group_dataset(0x10):
        instance.add(copy.deepcopy(element))
    kind = {
        "PixelPresentation": "MONOCHROME",
        "VolumetricProperties": "VOLUME",
        "VolumeBasedCalculationTechnique": "NONE",
        "ComplexImageComponent": "MAGNITUDE",
        "AcquisitionContrast": "UNKNOWN",
    }
    instance.update(kind)
    instance.SOPClassUID, instance.Modality = uid.EnhancedMRImageStorage, "MR"
    instance.ImageType = ["ORIGINAL", "PRIMARY", "CINE", "NONE"]
    instance.SamplesPerPixel, instance.PhotometricInterpretation = 1, "MONOCHROME2"
    instance.SharedFunctionalGroupsSequence = _item(
        MRImageFrameTypeSequence=_item(FrameType=instance.ImageType, **kind)
    )
    instance.PerFrameFunctionalGroupsSequence = _item()
    return instance


_IDENTITY = (
    "PatientID",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "FrameOfReferenceUID",
    "SeriesNumber",
    "SeriesDescription",
)
_GATED = {
    "CardiacSynchronizationTechnique": "RETROSPECTIVE",
    "CardiacSignalSource": "ECG",
    "CardiacBeatRejectionTechnique": "RR_INTERVAL",
    "CardiacFramingType": "PCNT",
    "LowRRValue": 700,
    "HighRRValue": 1100,
    "IntervalsAcquired": 8,
    "IntervalsRejected": 0,
    "RespiratoryMotionCompensationTechnique": "BREATH_HOLD",
    "RespiratorySignalSource": "NONE",
}
