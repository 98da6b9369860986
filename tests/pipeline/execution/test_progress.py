import io
import logging
import sys

from fieldlink.pipeline.execution import progress
from fieldlink.pipeline.execution.progress import ProgressReporter


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


def test_progress_is_logged_periodically_without_a_terminal(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "fieldlink")
    clock = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    with ProgressReporter("Tiles", 40) as reporter:
        for _ in range(40):
            clock[0] += 1
            reporter.advance_step()
    assert caplog.messages == [f"Tiles: {n} of 40, {n} s" for n in (0, 15, 30, 40)]


def test_terminal_shows_a_progress_bar_with_unparsed_description(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "fieldlink")
    monkeypatch.setattr(sys, "stderr", TerminalStream())
    with ProgressReporter("[/red] tiles", 2) as reporter:
        reporter.advance_step()
        reporter.advance_step()
    assert "[/red] tiles" in sys.stderr.getvalue()
    assert "2/2" in sys.stderr.getvalue()
    assert not caplog.messages
