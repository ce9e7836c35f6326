"""The compilation cache of the command line. The library itself writes nothing and leaves JAX as it is."""

import contextlib
import os
import sys
import time
import warnings
from pathlib import Path

MOST_BYTES = 256 * 2**20


def use_cache() -> None:
    """Call before JAX is imported. Worker processes inherit the choice."""
    own = os.environ.get("MATINEE_CACHE_DIR")
    if "jax" in sys.modules or (not own and "JAX_COMPILATION_CACHE_DIR" in os.environ):
        return  # somebody else has set JAX up
    try:
        folder = Path(own or _user_cache() / "matinee").expanduser().absolute() / "compiled"
        folder.mkdir(0o700, parents=True, exist_ok=True)  # whoever can write here can run code as this user
    except OSError, RuntimeError:
        return  # the only loss is time
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    with contextlib.suppress(OSError):  # another process is tidying too
        tidy(folder)


def tidy(folder: Path, most_bytes: int = MOST_BYTES) -> None:
    """Drop the entries used longest ago, and damaged ones, which JAX would skip for ever but not replace."""
    stamp, began = folder / "checked", time.time()
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    entries = {path: path.stat() for path in folder.glob("*-cache")}
    for path, stat in sorted(entries.items(), key=lambda entry: -entry[1].st_atime):
        most_bytes -= stat.st_size
        if most_bytes < 0 or (stat.st_mtime >= checked and _is_damaged(path.read_bytes())):
            path.unlink(missing_ok=True)
    stamp.touch()
    os.utime(stamp, (began, began - 2))  # some file systems round times


def _is_damaged(entry: bytes) -> bool:
    """False where this JAX gives no way to tell: the functions are private, so they may go or change."""
    try:
        from jax._src.compilation_cache import compress_executable, decompress_executable

        if decompress_executable(compress_executable(b"code")) != b"code":
            return False
    except Exception:
        return False
    try:
        return not decompress_executable(entry)
    except Exception:  # each of JAX's compressors has errors of its own
        return True


def _user_cache() -> Path:
    if chosen := os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME"):
        return Path(chosen)
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
