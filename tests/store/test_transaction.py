import errno
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys

import numpy as np
import pytest

from featurestore import Store, Writer, digest
from featurestore.errors import BrainprepError, UsageError
from featurestore.verify import verify
from tests.store.cohorts import SMALL, contents, put, scans_of, write

FORK = multiprocessing.get_context("fork")
REFUSED = 7


def start(task, *arguments):
    process = FORK.Process(target=task, args=arguments)
    process.start()
    return process


def status(process):
    process.join(60)
    return process.exitcode


def update(path):
    with Writer(path) as writer:
        put(writer, [2, 7], offset=50)
        writer.attach("small", "mask", np.ones(SMALL.shape[1:]))
        writer.set_scans(scans_of(range(1, 8)))


def interrupted_update(path, step, fault):
    """From its `step`-th change to the disk on, the update meets `fault`."""
    steps = itertools.count()

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.remove", "os.rmdir")) and next(steps) >= step:
            fault(event)

    sys.addaudithook(watch)
    try:
        update(path)
    except (BrainprepError, OSError):
        os._exit(REFUSED)
    os._exit(0 if next(steps) <= step else REFUSED + 1)


def kill(event):
    os.kill(os.getpid(), signal.SIGKILL)


def full_disk(event):
    if event in ("open", "os.rename"):
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("fault", [kill, full_disk])
@pytest.mark.parametrize("stride", [3, pytest.param(1, marks=pytest.mark.full)])
def test_a_fault_at_any_step_leaves_the_old_store_or_the_new(path, tmp_path, fault, stride):
    update(finished := shutil.copytree(path, tmp_path / "finished"))
    second_scan = {digest(path): 2, digest(finished): 52}
    seen = []
    for step in itertools.count(0, stride):
        copy = shutil.copytree(path, tmp_path / str(step))
        if (outcome := status(start(interrupted_update, copy, step, fault))) == 0:
            break
        store = Store(copy)
        seen.append(second_scan[store.digest])
        assert outcome != REFUSED or seen[-1] == 2
        assert store.array("small")[1].flat[0] == store.table("pair", tiv="raw").iloc[1, 0] == seen[-1]
        assert not verify(copy).problems
        del store
        update(copy)
        assert contents(copy) == contents(finished)
        assert not list(copy.rglob(".partial*"))
    assert seen.count(2) > 2 < seen.count(52)


def test_a_killed_first_write_leaves_no_store_and_can_be_repeated(tmp_path):
    assert status(start(interrupted_update, tmp_path / "killed", 12, kill)) == -signal.SIGKILL
    with pytest.raises(UsageError, match="no feature store"):
        Store(tmp_path / "killed")
    assert contents(write(tmp_path / "killed", [1])) == contents(write(tmp_path / "clean", [1]))


@pytest.mark.parametrize("limit_bytes", [300, 1500])
def test_a_write_that_is_cut_short_leaves_nothing_behind(path, limit_bytes):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes))
        interrupted_update(path, 10**6, kill)

    before = contents(path)
    assert status(start(limited)) == REFUSED
    assert contents(path) == before


def test_two_writers_lose_nothing_and_a_reader_sees_whole_updates(tmp_path):
    def add(numbers):
        for n in numbers:
            with Writer(tmp_path) as writer:
                put(writer, [n])
                put(writer, [0], offset=n)
                writer.set_scans(scans_of([0, n], marker=[n, n]), complete=False)

    add([1])
    writers = [start(add, range(2, 8)), start(add, range(8, 14))]
    while any(writer.is_alive() for writer in writers):
        store = Store(tmp_path)
        markers = store.scans["marker"].tolist()
        assert store.array("small")[:, 0, 0, 0, 0].tolist() == markers
        assert store.table("pair", tiv="raw")["volume"].tolist() == markers
    assert [status(writer) for writer in writers] == [0, 0]
    assert len(Store(tmp_path)) == 14
    assert not verify(tmp_path).problems


def test_a_writer_that_cannot_get_in_says_so(path):
    with Writer(path), pytest.raises(BrainprepError, match="Another process"), Writer(path, wait_s=0):
        pass


def test_an_open_store_keeps_its_values_until_it_is_let_go(path):
    store = Store(path)
    array = store.array("small")
    for offset in (10, 20):
        write(path, range(1, 7), offset=offset)
    assert store.table("pair", tiv="raw")["volume"].tolist() == [1, 2, 3, 4, 5, 6]
    del store
    write(path, range(1, 7), offset=30)
    assert array[:, 0, 0, 0, 0].tolist() == [1, 2, 3, 4, 5, 6]
    del array
    with Writer(path):
        pass
    assert len(contents(path / "arrays")) == 6
