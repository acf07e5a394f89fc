import http.server
import io
import threading
import zipfile

import numpy as np
import pytest

import keras_sinc as ks
from tests.io.test_npz import CSR_LAYOUT, EDGE_LAYOUT
from tests.io.test_tu import TU_FILES, assert_toy_dataset

pytestmark = pytest.mark.any_backend


def make_zip(extra_members=()):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in [
            *((f"TOY/TOY_{part}.txt", TU_FILES[part]) for part in TU_FILES),
            *extra_members,
        ]:
            archive.writestr(name, text)
    return buffer.getvalue()


def make_npz(arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


class MirrorHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        status, body, length = self.server.files.get(self.path, (404, b"", 0))
        self.send_response(status)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class MirrorServer(http.server.HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), MirrorHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requested_paths = {}, []

    def add_file(self, path, body):
        self.files[path] = (200, body, len(body))


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    with MirrorServer() as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("KERAS_SINC_MIRROR", server.url)
        monkeypatch.setenv("KERAS_SINC_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()
        thread.join()


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


def test_load_downloads_once(mirror):
    mirror.add_file("/TOY.zip", make_zip())
    assert_toy_dataset(ks.datasets.load("TOY"))
    assert_toy_dataset(ks.datasets.load("TOY"))
    assert mirror.requested_paths == ["/TOY.zip"]


def test_load_reads_npz_graphs(mirror):
    mirror.add_file("/roman_empire.npz", make_npz(EDGE_LAYOUT))
    mirror.add_file("/squirrel_directed.npz", make_npz(EDGE_LAYOUT))
    mirror.add_file("/cora.npz", make_npz(CSR_LAYOUT))
    assert ks.datasets.load("Roman-empire").num_edges == 4
    assert ks.datasets.load("squirrel_directed").num_edges == 2
    like = ks.Graph([1], [], [], class_names=["z", "x"])
    assert ks.datasets.load("Cora", like=like).node_labels.tolist() == [0, 1, 0]


def test_arguments_override_environment_variables(mirror, tmp_path):
    mirror.add_file("/sets/TOY.zip", make_zip())
    ks.datasets.load("TOY", mirror=f"{mirror.url}/sets/", cache_dir=tmp_path / "custom")
    assert list_files(tmp_path) == ["custom", "custom/TOY.zip"]


def test_load_does_not_extract_archive(mirror, tmp_path):
    mirror.add_file(
        "/TOY.zip", make_zip([("../../out.txt", "x"), (str(tmp_path / "out.txt"), "x")])
    )
    assert_toy_dataset(ks.datasets.load("TOY"))
    assert list_files(tmp_path) == ["cache", "cache/TOY.zip"]


@pytest.mark.parametrize(
    ("response", "error_type", "message"),
    [
        ((404, b"", 0), ValueError, "`name` must be.*minesweeper.*Received: 'TOY'"),
        ((503, b"", 0), OSError, "503.*`mirror=`"),
        ((200, make_zip()[:100], len(make_zip())), OSError, "received only 100"),
        ((200, make_zip()[:100], None), ValueError, "was not cached"),
        ((200, b"<html>", 6), ValueError, "was not cached"),
        ((200, b"", 10**12), ValueError, "1,000,000,000,000 bytes, but `max_bytes`"),
        ((200, bytes(6000), None), ValueError, "has at least 6,000 bytes"),
        ((200, make_zip([("big", bytes(10**6))]), None), ValueError, "unpacks to at least"),
    ],
)
def test_failed_download_is_not_cached(mirror, tmp_path, response, error_type, message):
    mirror.files["/TOY.zip"] = response
    with pytest.raises(error_type, match=message):
        ks.datasets.load("TOY", max_bytes=5000)
    assert list_files(tmp_path) == ["cache"]
    mirror.add_file("/TOY.zip", make_zip())
    assert_toy_dataset(ks.datasets.load("TOY"))


def test_load_rejects_npz_above_max_bytes(mirror):
    mirror.add_file("/cora.npz", make_npz(CSR_LAYOUT | {"big": np.zeros(10**5)}))
    with pytest.raises(ValueError, match="unpacks to at least"):
        ks.datasets.load("cora", max_bytes=10**4)


@pytest.mark.parametrize("name", ["../TOY", "a/b", "", None])
def test_load_rejects_invalid_name(mirror, name):
    with pytest.raises(ValueError, match="`name` must be"):
        ks.datasets.load(name)
    assert not mirror.requested_paths
