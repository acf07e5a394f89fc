"""Process-wide settings of the console script. Variables that are already set take precedence.

All are environment variables, so that `--jobs` workers inherit them.
"""

import contextlib
import hashlib
import importlib.metadata
import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

MAX_CACHE_BYTES = 2**28
_RESTART_VARIABLE = "_KERAS_SINC_RESTARTED"


def configure_process() -> None:
    """Configure the allocator, logging, GPU memory and compilation caches, before Keras' import.

    On glibc, this replaces the process with a new one that runs the same command line.
    """
    _restart_with_huge_pages()
    # Level 2 would keep the error that CUDA logs on every machine without a GPU.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # The oneDNN notice ignores the log level. Steps that XLA compiles do not use these kernels.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    enable_gpu_memory_growth()
    if not os.environ.get("KERAS_SINC_NO_CACHE"):
        enable_compilation_caches()


def enable_gpu_memory_growth() -> None:
    """Make JAX and TensorFlow allocate GPU memory on demand, instead of reserving most of it."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def enable_compilation_caches() -> None:
    """Store the executables of JAX and TensorFlow in the user's cache directory, if writable."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (path := _create_cache_directory("jax")):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(path)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "TF_XLA_FLAGS" not in os.environ and (path := _create_cache_directory("tensorflow")):
        _delete_oldest_entries(path)
        escaped_path = str(path).replace("\\", "\\\\").replace('"', '\\"')
        # Only for the CPU, because TensorFlow's cache key omits the GPU model.
        os.environ["TF_XLA_FLAGS"] = (
            f'--tf_xla_persistent_cache_directory="{escaped_path}" '
            "--tf_xla_persistent_cache_device_types=CPU"
        )


def get_tensorflow_cache_directory() -> str | None:
    """Return the directory of TensorFlow's compilation cache, if it is enabled."""
    match = re.search(r'cache_directory="(.*?)" ', os.environ.get("TF_XLA_FLAGS", ""))
    return match[1] if match else None


def _delete_oldest_entries(directory: Path) -> None:
    """Shrink a cache to `MAX_CACHE_BYTES`. TensorFlow has no setting for that."""
    with contextlib.suppress(OSError):  # a concurrent command may delete the same entries
        size = 0
        for path in sorted(directory.iterdir(), key=os.path.getmtime, reverse=True):
            size += path.stat().st_size
            if size > MAX_CACHE_BYTES:
                path.unlink()


def _create_cache_directory(backend: str) -> Path | None:
    """Return the cache directory of `backend`, or `None` if it is read-only or nearly full.

    TensorFlow fails the training step if it cannot write an entry.
    """
    import platformdirs

    try:
        name = f"{backend}-{importlib.metadata.version(backend)}-{_compute_target_hash()}"
        directory = platformdirs.user_cache_path("keras-sinc", appauthor=False) / name
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries are executable code
        tempfile.TemporaryFile(dir=directory).close()
        return directory if shutil.disk_usage(directory).free > MAX_CACHE_BYTES else None
    except (importlib.metadata.PackageNotFoundError, OSError, RuntimeError):
        return None  # platformdirs raises `RuntimeError` for a user without a home directory


def _compute_target_hash() -> str:
    """Hash the CPU's features and `XLA_FLAGS`, since machines may share a home directory."""
    features = platform.processor() if sys.platform != "linux" else ""
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    target = (platform.machine(), features, os.environ.get("XLA_FLAGS"))
    return hashlib.sha256(repr(target).encode()).hexdigest()[:12]


def _restart_with_huge_pages() -> None:
    """Re-execute the command line so that glibc's `malloc` requests transparent huge pages.

    They reduce the page faults of steps that reallocate their scratch memory. `mallopt` has no such
    parameter, and glibc reads `GLIBC_TUNABLES` only at start-up.
    """
    # glibc may remove `GLIBC_TUNABLES` from a privileged process, so it cannot mark the restart.
    is_restarted = os.environ.pop(_RESTART_VARIABLE, None)
    if is_restarted or "GLIBC_TUNABLES" in os.environ or platform.libc_ver()[0] != "glibc":
        return
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", _RESTART_VARIABLE: "1"}
    with contextlib.suppress(OSError):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
