import logging
import threading

import flask
import pytest
from werkzeug.serving import make_server


@pytest.fixture
def http_server(tmp_path, monkeypatch):
    """Serve `tmp_path` at ``{http_server.url}/files`` on loopback, with range requests."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app = flask.Flask(__name__)
    app.status = app.signature = None

    @app.get("/files/<path:name>")
    def send_file(name):
        if app.signature != flask.request.args.get("sig"):
            return f"bad signature in {flask.request.url}", 403
        if app.status:
            return f"error for {flask.request.url}", app.status
        return flask.send_from_directory(tmp_path, name)

    server = make_server("127.0.0.1", 0, app, threaded=True)
    app.url = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield app
    server.shutdown()
