import logging
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from fieldlink._warning_log import collect_warnings, get_warnings, log_warning


def test_warning_is_collected_at_any_logging_level_and_redacted(caplog):
    caplog.set_level(logging.CRITICAL, "fieldlink")
    with collect_warnings():
        log_warning("100% of https://user:secret@host/a.tif?sig=secret is cloud")
        assert get_warnings() == ["100% of https://host/a.tif is cloud"]
    assert not caplog.records
    assert get_warnings() == []


def test_logger_warnings_are_collected_once_and_still_emitted(caplog):
    caplog.set_level(logging.INFO, "fieldlink")
    with collect_warnings():
        logging.getLogger("fieldlink").info("progress")
        logging.getLogger("fieldlink").warning("stage %d", 2)
        log_warning("drift")
        assert get_warnings() == ["stage 2", "drift"]
    assert caplog.messages == ["progress", "stage 2", "drift"]


def test_concurrent_jobs_collect_only_their_own_warnings():
    barrier = Barrier(2, timeout=10)

    def run_job(name):
        with collect_warnings():
            barrier.wait()
            log_warning(name)
            barrier.wait()
            return get_warnings()

    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(run_job, "ab")) == [["a"], ["b"]]
