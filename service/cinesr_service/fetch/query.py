"""What is asked of the PACS, and what it lists in answer: the study root model of PS3.4 C.6.2."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR, tag_for_keyword

from cinesr.dicom.headers.header import printable
from cinesr.errors import CinesrError


class FetchError(CinesrError):
    """The PACS cannot be asked, or did not give what was asked."""


@dataclass(frozen=True)
class Query:
    """The studies that meet every condition given. Text is matched whole, and as it is."""

    accession_number: str | None = None
    patient_id: str | None = None
    since: date | None = None
    until: date | None = None

    def __post_init__(self) -> None:
        if "" in (self.accession_number, self.patient_id):  # it would match every study
            raise FetchError("An accession number or a patient ID cannot be empty.")
        if not (self.accession_number or self.patient_id or self.since):
            raise FetchError(
                "Say which studies: give --accession, --accession-list, --patient-id or --since."
            )
        if self.since and self.until and self.since > self.until:
            raise FetchError("The date of --since is after that of --until.")

    def __str__(self) -> str:
        parts = [
            self.accession_number and f'accession number "{self.accession_number}"',
            self.patient_id and f'patient ID "{self.patient_id}"',
            self.since and f"a date from {self.since}",
            self.until and f"a date up to {self.until}",
        ]
        return printable(" and ".join(str(part) for part in parts if part))

    @property
    def is_by_date(self) -> bool:
        return not (self.accession_number or self.patient_id)

    def identifier(self) -> Dataset:
        return identifier(
            "STUDY",
            StudyInstanceUID="",
            AccessionNumber=_narrowest_pattern(self.accession_number),
            PatientID=_narrowest_pattern(self.patient_id),
            StudyDate="-".join(self._dates) if any(self._dates) else "",
            ModalitiesInStudy="" if self.accession_number else "MR",
        )

    def matches(self, study: "ListedStudy") -> bool:
        """Whether a listed study meets the query. A PACS may ignore a key, or match it loosely."""
        since, until = self._dates
        return (
            self.accession_number in (None, study.accession_number)
            and self.patient_id in (None, study.patient_id)
            # As text, since anonymisers leave dates such as 20120000.
            and since <= study.study_date
            and (not until or "" < study.study_date <= until)
        )

    @property
    def _dates(self) -> list[str]:
        """The range's ends as DICOM has them, where an open one is empty."""
        return [day.isoformat().replace("-", "") if day else "" for day in (self.since, self.until)]


@dataclass(frozen=True)
class ListedStudy:
    """A study as C-FIND lists it."""

    uid: str
    accession_number: str
    patient_id: str
    study_date: str

    @classmethod
    def from_response(cls, answer: Dataset) -> Self:
        names = "StudyInstanceUID", "AccessionNumber", "PatientID", "StudyDate"
        uid, accession_number, patient_id, study_date = (_text(answer, name) for name in names)
        return cls(uid, accession_number, patient_id, study_date.replace(".", ""))

    @property
    def label(self) -> str:
        number = printable(self.accession_number) or "without an accession number"
        day = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", self.study_date)
        return f"study {number}" + (f" of {'-'.join(day.groups())}" if day else "")


@dataclass(frozen=True)
class ListedSeries:
    """A series as C-FIND lists it. A PACS need give no more than its UID, modality and number."""

    study: ListedStudy
    uid: str
    modality: str
    number: int | None
    description: str
    protocol: str
    images: int  # 0 if not stated

    @classmethod
    def from_response(cls, study: ListedStudy, answer: Dataset) -> Self:
        return cls(
            study,
            _text(answer, "SeriesInstanceUID"),
            _text(answer, "Modality"),
            _integer(answer, "SeriesNumber"),
            printable(_text(answer, "SeriesDescription")),
            printable(_text(answer, "ProtocolName")),
            _integer(answer, "NumberOfSeriesRelatedInstances") or 0,
        )

    @staticmethod
    def identifier_of_all(study: ListedStudy) -> Dataset:
        keys = ["SeriesInstanceUID", "Modality", "SeriesNumber", "SeriesDescription"]
        keys += ["ProtocolName", "NumberOfSeriesRelatedInstances"]
        return identifier("SERIES", StudyInstanceUID=study.uid, **dict.fromkeys(keys, ""))

    def identifier(self, image_uids: list[str] | None = None) -> Dataset:
        """The query identifier of the series or, with a list, of those images.

        An empty list asks for all their UIDs.
        """
        keys = {"StudyInstanceUID": self.study.uid, "SeriesInstanceUID": self.uid}
        if image_uids is None:
            return identifier("SERIES", **keys)
        return identifier("IMAGE", **keys, SOPInstanceUID="\\".join(image_uids))


def is_one_uid(text: str) -> bool:
    """Whether text is one UID.

    An empty one, a list or a wildcard would retrieve other studies too.
    """
    return bool(re.fullmatch(r"[0-9A-Za-z._-]+", text))


def identifier(level: str, **keys: str) -> Dataset:
    dataset = Dataset()
    if not all(map(str.isascii, keys.values())):
        dataset.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in {"QueryRetrieveLevel": level, **keys}.items():
        tag = tag_for_keyword(keyword) or 0
        dataset.add(DataElement(tag, dictionary_VR(tag), value, validation_mode=IGNORE))
    return dataset


def _narrowest_pattern(text: str | None) -> str:
    """Text as a matching key, with each wildcard made to match one character only.

    DICOM cannot escape a wildcard (PS3.4 C.2.2.2.4).
    """
    return "".join(c if c.isprintable() and c not in "*\\" else "?" for c in text or "")


def _text(answer: Dataset, keyword: str) -> str:
    value: Any = answer.get(keyword)
    if value is None:
        return ""
    values = [value] if isinstance(value, str | int | float) else value
    return "\\".join(map(str, values)).strip(" \0")


def _integer(answer: Dataset, keyword: str) -> int | None:
    try:
        return int(_text(answer, keyword))
    except (ValueError, TypeError, OverflowError):
        return None
