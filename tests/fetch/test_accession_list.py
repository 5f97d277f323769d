import pytest

from cinesr_service.fetch.accession_list import read_accession_list
from cinesr_service.fetch.query import FetchError


def read(tmp_path, content):
    (file := tmp_path / "list.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return read_accession_list(file)


@pytest.mark.parametrize(
    "text",
    [
        "007\nACC12\n",
        '\ufeff007 \r\n\r\n"ACC12"\r\n007',
        "Accession number\n007\n\xa0ACC12\n",
        "007,,\nACC12,,\n,,\n",
        'Cardiac MR, 2019\n\nName;AccessionNumber;Note\n"Doe; J";007;a, b, c\nRoe;ACC12\n;;\n',
        'ID\tAcc. No.\tNote\n1\t007\t"two\nlines"\nID\tAcc. No.\n2\tACC12\t\n',
    ],
)
def test_a_list_is_read_as_people_and_spreadsheets_save_it(tmp_path, text):
    assert read(tmp_path, text) == ["007", "ACC12"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no accession number"),
        ("Name,Accession\n", "no accession number"),
        ("A1\nA2,A3\n", "Line 2 .* several columns"),
        ("Title\nAccession\nA1\n1.23457E+11\n", r"Line 4 .* 1.23457E\+11, which a spreadsheet"),
        ('"A1\nA2\n', "not valid CSV"),
        ("A1\n".encode("utf-16"), "saved as UTF-8"),
    ],
)
def test_a_list_that_is_ambiguous_or_damaged_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(FetchError, match=cause):
        read(tmp_path, content)
