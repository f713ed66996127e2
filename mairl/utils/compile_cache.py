"""Keeping XLA's compiled code between processes, on Linux.

XLA's own cache fails a run if an entry is damaged or its folder is full, and would load code that
was compiled for another processor. So it gets a temporary folder, with links to those kept entries
that are whole and are for this machine. What it adds there is kept when the process ends.
"""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
import zlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

VARIABLE = "MAIRL_CACHE"
MOST_BYTES = 2**27


def kept_folder() -> Path | None:
    """Return the cache's folder, or None if it is turned off or others could put code in it."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mairl")
    if not (named := os.environ.get(VARIABLE, usual)):
        return None
    folder = Path(named, "xla").expanduser().absolute()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def machine(flags: str) -> str:
    """Return a name for all that compiled code depends on, besides the computation."""
    info = Path("/proc/cpuinfo").read_text()
    processor = set(re.findall(r"^(?:model name|flags|CPU part|Features)\s*:.*", info, re.M))
    threads = len(os.sched_getaffinity(0)), os.environ.get("TF_NUM_INTRAOP_THREADS")
    facts = sorted(processor), threads, version("tensorflow"), flags
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def checksum(path: Path) -> str:
    return f"{zlib.crc32(path.read_bytes()):08x}"


def link_entries(kept: Path, key: str, working: Path) -> None:
    for entry in kept.glob(f"{key}-*-*.pb"):
        _, expected, name = entry.name.split("-", 2)
        with suppress(OSError):  # another process may remove it meanwhile
            if checksum(entry) == expected:
                (working / name).symlink_to(entry)
            else:
                entry.unlink()


def keep_entries(kept: Path, key: str, working: Path) -> None:
    """Keep the new entries, and remove the oldest beyond `MOST_BYTES`."""
    with suppress(OSError):
        for new in (each for each in working.glob("*.pb") if not each.is_symlink()):
            shutil.copyfile(new, kept / f"{key}-{checksum(new)}-{new.name}")
        total = 0
        for entry in sorted(kept.glob("*.pb"), key=lambda each: -each.stat().st_mtime):
            if (total := total + entry.stat().st_size) > MOST_BYTES:
                entry.unlink()
    shutil.rmtree(working, ignore_errors=True)


def cache_flags(xla_flags: str) -> str:
    """Return the flags for TF_XLA_FLAGS, or none where there can be no cache."""
    with suppress(OSError, RuntimeError, ImportError):
        key = machine(xla_flags)
        has_room = shutil.disk_usage(tempfile.gettempdir()).free > 2 * MOST_BYTES
        if has_room and (kept := kept_folder()):
            link_entries(kept, key, working := Path(tempfile.mkdtemp(prefix="mairl-xla-")))
            atexit.register(keep_entries, kept, key, working)
            folder = f"--tf_xla_persistent_cache_directory='{working}'"
            return f"{folder} --tf_xla_persistent_cache_device_types=CPU"
    return ""
