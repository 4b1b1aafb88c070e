"""The programs of test_out_of_step.py. Each takes its rank's job."""

import multiprocessing.pool
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle_host

LONG_S = 1.5
"""Longer than it takes to find a deadlock."""


def run(program):
    """Return the program's error, if any. After one, check that the job is over."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    with treadle_host.join(program, rank, size) as job:
        job.barrier()
        try:
            globals()[program](job)
        except treadle_host.TreadleError as error:
            with pytest.raises(treadle_host.OutOfStepError):
                job.barrier()
            return f"{type(error).__name__}: {error}"
    return None


def recv_against_a_collective(job):
    multiprocessing.Queue().put("its feeder thread stays, as a data loader's does")
    with ThreadPoolExecutor() as pool:
        pool.submit(int).result()
        job.all_reduce([1.0]) if job.rank else job.recv(None, tag=7)


def dispatch_against_a_collective(job):
    job.broadcast([1.0], 0) if job.rank else job.dispatch([[1.0]], [[0]])


def combine_against_a_collective(job):
    mine = job.dispatch([[1.0]], [[job.rank]])
    job.barrier() if job.rank else job.combine(mine.tokens, [[1.0]])


def a_subgroup_that_one_rank_asks_for(job):
    job.barrier() if job.rank else job.subgroup([0, 2])


def collectives_of_different_groups(job):
    group = job.subgroup([2, 1, 0])
    (job if job.rank else group).barrier()


def a_message_with_the_wrong_tag(job):
    job.start.send([1], (job.rank + 1) % job.world_size, tag=1)
    job.recv((job.rank - 1) % job.world_size, tag=2)


def a_send_to_a_rank_that_takes_no_messages(job):
    job.barrier() if job.rank else job.send([1], 1)


def a_slow_rank_at_the_end_of_a_chain(job):
    if job.rank == 2:
        time.sleep(LONG_S)
        job.send([1], 0)
    elif job.rank == 0:
        job.recv(2)
    job.barrier()


def a_second_thread_that_ends_the_wait(job):
    if job.rank:
        job.barrier()
        job.send([1], 0)
    else:
        later = threading.Timer(LONG_S, job.barrier)
        later.daemon = True
        later.start()
        job.recv(1), job.recv(2)


def a_pools_callback_that_ends_the_wait(job):
    with multiprocessing.pool.ThreadPool(1) as pool:
        if job.rank == 0:
            pool.apply_async(time.sleep, [LONG_S], callback=lambda _: job.start.send([1], 1))
        elif job.rank == 1:
            job.recv(0)
        job.barrier()


def a_recv_that_polls(job):
    if job.rank == 0:
        with pytest.raises(TimeoutError):
            job.recv(1, timeout=LONG_S)
    job.barrier()


def a_callback_that_sends_after_a_slow_collective(job):
    if job.rank == 2:
        time.sleep(LONG_S)
    started = job.start.barrier()
    if job.rank == 0:
        started.add_done_callback(lambda _: job.start.send([1], 1))
        job.recv(1)
    elif job.rank == 1:
        job.send(job.recv(0).array, 0)
    started.wait()


def a_wait_that_a_signal_ends(job):
    if job.rank == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, LONG_S)
        with pytest.raises(KeyboardInterrupt):
            job.recv(1)
    time.sleep(LONG_S + 0.5)
    job.barrier()
