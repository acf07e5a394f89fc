"""Download and caching of published data sets."""

import http.client
import os
import re
import tempfile
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from keras_sinc.graph import Graph, GraphDataset
from keras_sinc.io import archives, read_npz, read_tu

_TU_URL = "https://www.chrsmrrs.com/graphkerneldatasets"
_NPZ_NAMES_BY_URL = {
    "https://github.com/yandex-research/heterophilous-graphs/raw/main/data": (
        "actor",
        "amazon_ratings",
        "chameleon",
        "chameleon_directed",
        "chameleon_filtered",
        "chameleon_filtered_directed",
        "cornell",
        "minesweeper",
        "questions",
        "roman_empire",
        "squirrel",
        "squirrel_directed",
        "squirrel_filtered",
        "squirrel_filtered_directed",
        "texas",
        "texas_4_classes",
        "tolokers",
        "wisconsin",
    ),
    "https://github.com/shchur/gnn-benchmark/raw/master/data/npz": (
        "amazon_electronics_computers",
        "amazon_electronics_photo",
        "citeseer",
        "cora",
        "cora_full",
        "ms_academic_cs",
        "ms_academic_phy",
        "pubmed",
    ),
}


def load(
    name: str,
    *,
    directed: bool | None = None,
    regression: bool | None = None,
    mirror: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    like: Any = None,
    max_bytes: int = archives.MAX_BYTES,
    timeout: float = 30,
) -> Graph | GraphDataset:
    """Download a data set unless it is cached, and read it.

    A file is cached only after it has been read without error. Archives are never extracted.

    Args:
        name: A heterophilous graph such as `"minesweeper"`, a gnn-benchmark graph such as
            `"cora"`, or a TU data set such as `"MUTAG"`.
        directed: As in `read_npz`. Defaults to `True` for a name that ends in `_directed`.
        regression: `True` keeps integer-valued labels as regression targets.
        mirror: A base URL that serves `NAME.zip` and `NAME.npz` instead of the publishers.
            Defaults to the environment variable `KERAS_SINC_MIRROR`.
        cache_dir: The cache directory. Defaults to `KERAS_SINC_CACHE`, or else
            `datasets/keras_sinc` in the Keras home directory.
        like: Earlier data or a trained model, whose feature and class encodings to reuse.
        max_bytes: The maximum file size, both compressed and uncompressed.
        timeout: The socket timeout, in seconds.

    Returns:
        A `GraphDataset` for a TU data set, and a `Graph` otherwise.

    Example:
        >>> graphs = ks.datasets.load("MUTAG")  # doctest: +SKIP
        >>> len(graphs)  # doctest: +SKIP
        188
    """
    base_url, filename = _resolve_name(name)
    default_cache = Path(os.environ.get("KERAS_HOME", "~/.keras"), "datasets", "keras_sinc")
    cache_dir = cache_dir or os.environ.get("KERAS_SINC_CACHE") or default_cache
    path = Path(cache_dir, filename).expanduser()
    options: dict[str, Any] = {"regression": regression, "max_bytes": max_bytes}
    if path.exists():
        try:
            return _read_file(path, like, directed, **options)
        except ValueError as error:
            error.add_note(f"If {path} is corrupt, delete it to download it again.")
            raise
    url = f"{(mirror or os.environ.get('KERAS_SINC_MIRROR') or base_url).rstrip('/')}/{filename}"
    path.parent.mkdir(parents=True, exist_ok=True)
    # On the file system of `path`, so that the rename is atomic across processes.
    with tempfile.TemporaryDirectory(prefix=".download-", dir=path.parent) as directory:
        temporary_path = Path(directory, filename)
        _download_file(url, temporary_path, max_bytes, timeout)
        try:
            data = _read_file(temporary_path, None, directed, **options)
        except ValueError as error:
            reason = str(error).replace(str(temporary_path), filename)
            raise ValueError(f"{url} is not a data set, and was not cached. {reason}") from None
        temporary_path.replace(path)
    return data if like is None else _read_file(path, like, directed, **options)


def _resolve_name(name: str) -> tuple[str, str]:
    """Return the publisher's base URL and the file name of the data set `name`."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError(f'`name` must be a name such as "MUTAG" or "cora". Received: {name!r}.')
    normalized = name.lower().replace("-", "_")
    for base_url, names in _NPZ_NAMES_BY_URL.items():
        if normalized in names:
            return base_url, f"{normalized}.npz"
    return _TU_URL, f"{name}.zip"


def _read_file(path: Path, like: Any, directed: bool | None, **kwargs: Any) -> Graph | GraphDataset:
    if path.suffix == ".zip":
        return read_tu(path, like=like, **kwargs)
    if directed is None and path.stem.endswith("_directed"):
        directed = True
    return read_npz(path, directed=directed, like=like, **kwargs)


def _download_file(url: str, path: Path, max_bytes: int, timeout: float) -> None:
    try:
        with urllib.request.urlopen(url, timeout=timeout) as response, path.open("wb") as file:
            expected = int(response.headers.get("Content-Length", 0))
            archives.check_size(expected, max_bytes, f"{url} has")
            while chunk := response.read(2**16):
                archives.check_size(file.tell() + len(chunk), max_bytes, f"{url} has")
                file.write(chunk)
            if file.tell() < expected:
                raise ConnectionError(f"received only {file.tell():,} of {expected:,} bytes")
    except (OSError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
            if error.code == 404:
                npz_names = ", ".join(map(", ".join, _NPZ_NAMES_BY_URL.values()))
                raise ValueError(
                    f"{url} does not exist. `name` must be a TU data set (case-sensitive) or one "
                    f"of {npz_names}. Received: {path.stem!r}."
                ) from None
        raise OSError(
            f"Could not download {url}: {error}. Retry, or pass another URL as `mirror=`."
        ) from error
