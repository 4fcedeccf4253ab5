import json
import os
import random
import resource
import signal
import threading

import pytest

from policyloop import RecordingFault
from policyloop.robot.data import recorder as recorder_module
from policyloop.robot.data.recorder import Recorder
from policyloop.robot.data.writer import Writer, claim
from tests.robot.data.recordings import (
    SPEC,
    check_dataset,
    every_instant,
    make_step,
    record,
    record_and_kill,
    record_dataset,
    writer_pid,
)


def test_the_dataset_is_valid_and_repairable_at_every_instant(tmp_path):
    counts = []
    for root in every_instant(tmp_path, episodes=2):
        counts.append(check_dataset(root) if (root / "meta/info.json").exists() else 0)
        if counts[-1]:
            assert "observation.images.wrist" in json.loads((root / "meta/stats.json").read_bytes())
        with claim(root, SPEC, resume=True):
            assert len(Writer(root, SPEC).results) == counts[-1]
        assert not list(root.rglob("*.tmp"))
        assert len(list(root.rglob("file-*"))) == 4 * counts[-1]
    assert counts == sorted(counts)
    assert set(counts) == {0, 1, 2}


@pytest.mark.parametrize("victims", ["parent", "writer", "both"])
def test_kill_9_loses_no_stored_episode(tmp_path, victims):
    moments = random.Random(victims)
    for _ in range(2):
        promised = record_and_kill(tmp_path, victims, moments.uniform(0, 0.1))
        stored = check_dataset(tmp_path)
        assert promised <= stored <= promised + 1
    record_dataset(tmp_path, 1, resume=True)
    assert check_dataset(tmp_path) == stored + 1


@pytest.mark.parametrize("realtime", [False, True])
def test_a_killed_writer_is_reported_at_the_next_call(tmp_path, realtime):
    with Recorder(tmp_path, SPEC, realtime=realtime) as recorder:
        recorder.begin("")
        os.kill(writer_pid(recorder), signal.SIGKILL)
        os.waitid(os.P_PID, writer_pid(recorder), os.WEXITED | os.WNOWAIT)
        with pytest.raises(RecordingFault, match="killed by signal 9"):
            recorder.add(make_step(0, 0))
        with pytest.raises(RecordingFault, match="killed by signal 9"):
            recorder.flush()


def test_close_reports_a_failure_that_nothing_else_did(tmp_path):
    recorder = Recorder(tmp_path, SPEC)
    os.kill(writer_pid(recorder), signal.SIGKILL)
    with pytest.raises(RecordingFault, match="killed by signal 9"):
        recorder.close()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("limit", [100, 9000], ids=["in a video", "in a table"])
def test_a_full_disk_is_reported_and_loses_nothing(tmp_path, limit):
    with Recorder(tmp_path, SPEC) as recorder:
        record(recorder, 0)
        recorder.flush()
        resource.prlimit(writer_pid(recorder), resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(RecordingFault, match="File too large") as caught:
            record(recorder, 1)
            recorder.flush()
    assert "Traceback" not in str(caught.value)
    assert not list(tmp_path.rglob("*.tmp"))
    assert check_dataset(tmp_path) == 1
    assert check_dataset(record_dataset(tmp_path, 1, resume=True)) == 2


def test_in_real_time_a_stuck_writer_is_a_fault_and_not_a_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "REALTIME_BACKLOG_BYTES", 2**22)
    with Recorder(tmp_path, SPEC, realtime=True) as recorder:
        os.kill(writer_pid(recorder), signal.SIGSTOP)
        try:
            record(recorder, 0)
            recorder.begin("")
            with pytest.raises(RecordingFault, match="backlog is full"):
                for tick in range(2000):
                    recorder.add(make_step(1, tick))
        finally:
            os.kill(writer_pid(recorder), signal.SIGCONT)
        with pytest.raises(RecordingFault, match="backlog is full"):
            recorder.commit({})
    assert check_dataset(tmp_path) == 1


def test_otherwise_a_slow_writer_holds_the_caller_back(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "PATIENT_BACKLOG_BYTES", 0)
    with Recorder(tmp_path, SPEC) as recorder:
        os.kill(writer_pid(recorder), signal.SIGSTOP)
        (waker := threading.Timer(0.3, os.kill, [writer_pid(recorder), signal.SIGCONT])).start()
        for episode in range(8):
            record(recorder, episode)
        assert recorder.stored, "96 ticks were queued in a backlog of 4"
        waker.join()
    assert check_dataset(tmp_path) == 8


def test_a_hung_writer_is_given_up(tmp_path, monkeypatch):
    with Recorder(tmp_path, SPEC) as recorder:
        os.kill(writer_pid(recorder), signal.SIGSTOP)
        record(recorder, 0)
        monkeypatch.setattr(recorder_module, "PATIENCE_S", 0.1)
        with pytest.raises(RecordingFault, match="no progress"):
            recorder.flush()
