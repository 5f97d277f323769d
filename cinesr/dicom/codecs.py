"""Decodes one compressed frame with pydicom's codecs."""

from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder
from pydicom.uid import UID

from cinesr.dicom.errors import InputError
from cinesr.dicom.instance import Instance
from cinesr.dicom.stored import PixelFormat, Stored


def decode_frame(data: bytes, instance: Instance, form: PixelFormat) -> Stored:
    try:
        frame, _ = get_decoder(UID(instance.transfer_syntax)).as_array(
            encapsulate([data]),
            index=0,
            raw=True,
            rows=instance.tags.count("Rows"),
            columns=instance.tags.count("Columns"),
            number_of_frames=1,
            samples_per_pixel=1,
            photometric_interpretation="MONOCHROME2",
            bits_allocated=form.bits_allocated,
            bits_stored=form.bits_stored,
            pixel_representation=int(form.signed),
        )
    except Exception as error:
        raise InputError("the compressed pixel data is damaged") from error
    return frame
