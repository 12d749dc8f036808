"""Rejects an allocation that cannot succeed, before the operating system kills the process for it."""

import os

from qnet.core.errors import InputError


def check_memory(byte_count: float, subject: str, remedy: str) -> None:
    """Raise InputError if `subject` needs more than this host's physical memory."""
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if byte_count > available:
        raise InputError(
            f"{subject} would need about {byte_count / 2**30:,.0f} GiB of memory, and this host has "
            f"{available / 2**30:,.0f}; {remedy}"
        )
