"""train.py with a real mishap at an exact moment: python train_with_mishap.py MISHAP STEP ..."""

import os
import resource
import signal
import sys

import torch

from unpoolx.commands.main import run_command
from unpoolx.engine.train_step import TrainStep

mishap, moment, *overrides = sys.argv[1:]
take_step, save = TrainStep.__call__, torch.save


def die_halfway(content, file):
    save(content, file)
    file.truncate(file.tell() // 2)
    os.kill(os.getpid(), signal.SIGKILL)


def step(self, batches, number):
    if number == int(moment):
        if mishap == "kill_while_saving":
            torch.save = die_halfway
        elif mishap == "disk_full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))
        elif mishap == "SIGKILL":
            os.kill(os.getpid(), signal.SIGKILL)
        else:  # the loader's workers too, as a terminal and Slurm do
            os.killpg(0, signal.Signals[mishap])
    return take_step(self, batches, number)


if __name__ == "__main__":
    TrainStep.__call__ = step
    run_command("train", overrides)
