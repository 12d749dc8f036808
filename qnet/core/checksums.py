"""The checksum that names and verifies stored files. It is part of the stored format."""

import hashlib
from collections.abc import Buffer
from pathlib import Path


def compute_checksum(content: Buffer | Path) -> str:
    """The first 16 hexadecimal digits of the SHA-256 of some bytes, or of a file."""
    if not isinstance(content, Path):
        return hashlib.sha256(content).hexdigest()[:16]
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
