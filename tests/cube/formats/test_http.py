"""An http(s) URL is plain HTTP on any host, and its secrets are never logged.

No test here sends a request: stores are only constructed, and addresses only parsed.
"""

import logging
import pickle
import subprocess
import sys

import pytest
from obstore.store import HTTPStore, S3Store
from rasterio.session import DummySession, Session

from fieldlink._remote import convert_from_gdal_path, convert_to_gdal_path, get_object_store
from fieldlink.cube.formats.rasters import install_log_filters

URLS = [
    "https://bucket.s3.us-west-2.amazonaws.com/cube.zarr",
    "https://s3.us-west-2.amazonaws.com/bucket/B04.tif",
    "https://bucket.s3.amazonaws.com/B04.tif?X-Amz-Credential=a%2Fb&X-Amz-Signature=dummy",
    "https://account.blob.core.windows.net/container/B04.tif?se=2030-01-01&sig=a%2Bb%3D",
    "https://account.dfs.core.windows.net/container/cube.zarr",
    "https://account.r2.cloudflarestorage.com/bucket/cube.zarr",
    "https://storage.googleapis.com/bucket/cube.zarr",
    "http://127.0.0.1:9000/cube.zarr",
]


@pytest.fixture(autouse=True)
def _dummy_credentials(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.mark.parametrize("url", URLS)
def test_http_url_selects_http_store_and_keeps_query(url):
    store = get_object_store(url)
    assert isinstance(store, HTTPStore)
    assert store.url == pickle.loads(pickle.dumps(store)).url == url


def test_s3_url_selects_s3_store():
    assert isinstance(get_object_store("s3://bucket"), S3Store)


@pytest.mark.parametrize("url", [*URLS, "s3://bucket/B04.tif"])
def test_rasterio_selects_no_cloud_session(url):
    address, _ = convert_to_gdal_path(url)
    assert Session.cls_from_path(address) is DummySession
    assert convert_from_gdal_path(address) == url


def test_every_rasterio_logger_redacts_urls(caplog):
    install_log_filters()
    parent = logging.getLogger("rasterio")
    loggers = [parent, *parent.getChildren()]
    for logger in loggers:
        logger.warning("cannot open %s", "https://user:secret@example.org/B04.tif?sig=secret")
    assert caplog.messages == ["cannot open https://example.org/B04.tif"] * len(loggers)


def test_log_filters_are_installed_on_first_open_and_not_on_import(tmp_path):
    script = """
import contextlib, logging, sys
from fieldlink.cube.formats.rasters import read_header
from fieldlink.errors import InputError

def count_filters():
    parent = logging.getLogger("rasterio")
    return {len(logger.filters) for logger in (parent, *parent.getChildren())}

assert count_filters() == {0}
for _ in range(2):
    with contextlib.suppress(InputError):
        read_header(sys.argv[1])
    assert count_filters() == {2}
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "absent.tif"], check=True)
