"""Writing WET files and archives."""

import gzip
import io
import tarfile
import zipfile


def warc_record(kind, body, **headers):
    body = body.encode() if isinstance(body, str) else body
    fields = {"WARC-Type": kind, "WARC-Date": "2024-03-01T00:00:00Z"}
    fields |= {f"WARC-{name.replace('_', '-')}": value for name, value in headers.items()}
    lines = [f"{name}: {value}" for name, value in (fields | {"Content-Length": len(body)}).items()]
    return "\r\n".join(["WARC/1.0", *lines, "", ""]).encode() + body + b"\r\n\r\n"


def wet(pages, *, compress=False):
    """Each page is its URL, text and languages. Common Crawl compresses record by record."""
    records = [warc_record("warcinfo", "description: a small crawl\r\n")] + [
        warc_record("conversion", text, Target_URI=url, Identified_Content_Language=languages)
        for url, text, languages in pages
    ]
    return b"".join(map(gzip.compress, records) if compress else records)


def tarred(files, compression=""):
    """A name without content is a symbolic link."""
    with tarfile.open(fileobj=(stored := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.type = tarfile.SYMTYPE if data is None else tarfile.REGTYPE
            entry.size = len(data or b"")
            archive.addfile(entry, io.BytesIO(data or b""))
    return stored.getvalue()


def zipped(files):
    with zipfile.ZipFile(stored := io.BytesIO(), "w") as archive:
        archive.mkdir("folder")
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o120777 if data is None else 0o100644) << 16
            archive.writestr(entry, b"target" if data is None else data, zipfile.ZIP_DEFLATED)
    return stored.getvalue()
