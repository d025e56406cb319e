"""A minimal reader of .xlsx files, for FSC22's metadata."""

import zipfile
from pathlib import Path
from xml.etree import ElementTree


def read_spreadsheet(path: Path) -> list[dict[str, str]]:
    """Return the rows of the first sheet of an .xlsx file, keyed by its first row. Empty cells are omitted."""
    with zipfile.ZipFile(path) as archive:
        strings = ["".join(item.itertext()) for item in ElementTree.fromstring(archive.read("xl/sharedStrings.xml"))]
        sheet = ElementTree.fromstring(archive.read("xl/worksheets/sheet1.xml"))
    header, *rows = (
        {
            cell.attrib["r"].rstrip("0123456789"): strings[int(value)] if cell.get("t") == "s" else value
            for cell in row
            if (value := cell.findtext("{*}v"))
        }
        for row in sheet.iterfind(".//{*}row")
    )
    return [{name: row[column] for column, name in header.items() if column in row} for row in rows if row]
