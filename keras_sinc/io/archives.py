"""Size limit for downloads and decompressed archives."""

import zipfile

from keras_sinc.graph import checks

MAX_BYTES = 2**31


def check_size(size: int, max_bytes: int, subject: str) -> None:
    """Raise `ValueError` if `size` exceeds `max_bytes`. `subject` starts the message."""
    if size > checks.validate_count("max_bytes", max_bytes):
        raise ValueError(
            f"{subject} at least {size:,} bytes, but `max_bytes` is {max_bytes:,}. Increase it if "
            "you trust the file."
        )


def check_unpacked_size(archive: zipfile.ZipFile, max_bytes: int) -> None:
    """Check the members' declared sizes, which suffices because `zipfile` never reads past them."""
    size = sum(member.file_size for member in archive.infolist())
    check_size(size, max_bytes, "The archive unpacks to")
