"""Runs a function on several ranks, forked from one process so that torch is imported once."""

import contextlib
import datetime
import multiprocessing
import os
import tempfile

import torch.distributed as dist


def joined(work, rank, count, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", datetime.timedelta(seconds=120), count, rank)
    work()


@contextlib.contextmanager
def launched(work, count):
    with tempfile.TemporaryDirectory() as folder:
        start = multiprocessing.get_context("fork").Process
        ranks = [start(target=joined, args=(work, rank, count, folder)) for rank in range(count)]
        try:
            for rank in ranks:
                rank.start()
            yield ranks
        finally:
            for rank in ranks:
                rank.kill()
                rank.join()


def exit_codes(work, count, seconds=300):
    """None for a rank that was still running."""
    with launched(work, count) as ranks:
        for rank in ranks:
            rank.join(seconds)
        return [rank.exitcode for rank in ranks]
