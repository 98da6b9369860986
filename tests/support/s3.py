"""A moto S3 server on loopback that fails a configurable fraction of requests with status 503.

It runs in a subprocess, because GDAL holds the GIL while it waits for some responses.
"""

import logging
import multiprocessing
import os
import random
from contextlib import contextmanager
from unittest.mock import patch

SECRET_KEY = "dummy-secret-key"


def _serve(error_rate, error_count, pipe):
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    moto_app, rng = create_backend_app("s3"), random.Random(0)
    moto_app.test_client().put("/maps")

    def handle_request(request, start_response):
        if rng.random() >= error_rate.value:
            return moto_app(request, start_response)
        error_count.value += 1
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        start_response("503 Slow Down", [("Content-Length", "0")])
        return []

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, handle_request, threaded=True)
    pipe.send(server.port)
    server.serve_forever()


class MockS3Server:
    def __init__(self):
        self._context = multiprocessing.get_context("spawn")
        self._error_rate, self._error_count = self._context.Value("d"), self._context.Value("i")

    @contextmanager
    def serve(self):
        """Serve the bucket ``maps``, and set the AWS environment variables to use it."""
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("AWS_")
        }
        environment |= {
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }
        parent_pipe, child_pipe = self._context.Pipe()
        server = self._context.Process(
            target=_serve, args=(self._error_rate, self._error_count, child_pipe)
        )
        with patch.dict(os.environ, environment, clear=True):
            server.start()
            child_pipe.close()
            try:
                os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{parent_pipe.recv()}"
                yield self
            finally:
                server.kill()
                server.join()

    @contextmanager
    def inject_errors(self, error_rate):
        self._error_rate.value, self._error_count.value = error_rate, 0
        try:
            yield
        finally:
            self._error_rate.value = 0

    @property
    def error_count(self):
        return self._error_count.value
