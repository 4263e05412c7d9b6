"""Reads batches through workers: python load_with_workers.py METHOD CAMVID_ROOT"""

import multiprocessing
import os
import signal
import sys
import time

import torch

from unpoolx import data, tasks
from unpoolx.engine.batches import TrainingBatches
from unpoolx.engine.distributed import DistributedContext


def main(method, root):
    multiprocessing.set_start_method(method)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    source = data.create("camvid", root=root)
    task = tasks.create("segmentation", source, augment={"crop": [9, 9], "gamma": 0.5})
    size = task.training_size()
    batches = TrainingBatches(
        task, DistributedContext(torch.device("cpu")), 0, range(1000), 0, size
    )
    loader = batches.load(workers=1)
    first = next(loader)

    # The parent has decoded nothing itself, so it can only go on from what the worker kept.
    for image, label in source.split("train").pairs:
        image.unlink(), label.unlink()
    torch.testing.assert_close(first, batches[0], rtol=0, atol=0)
    print("same", flush=True)

    other = batches.load(workers=1)  # now a filled cache is handed over
    torch.testing.assert_close(next(other), first, rtol=0, atol=0)
    print("workers", *(child.pid for child in multiprocessing.active_children()), flush=True)
    if os.environ["END"] == "SIGKILL":
        os.kill(os.getpid(), signal.SIGKILL)
    os.killpg(0, signal.SIGTERM)
    time.sleep(0.5)
    torch.testing.assert_close(next(loader), batches[1], rtol=0, atol=0)
    print("one more", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
