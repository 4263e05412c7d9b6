"""Plays random sequences of commands on a tiny run: python random_sequences.py FIRST_SEED END_SEED

Each command is a real process, forked from this one once it has imported everything.
"""

import gc
import hashlib
import itertools
import multiprocessing
import os
import pickle
import random
import shutil
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

import torch
import yaml

import unpoolx
from unpoolx.api import calling, training
from unpoolx.api.config import compose
from unpoolx.commands.main import run_command
from unpoolx.engine import run_folder
from unpoolx.engine.train_step import TrainStep

STEPS, FIRST_STEPS = 8, 5
RUN = [
    *("model=dot", "data.size=[8,8]", "data.train_images=4", "data.val_images=1"),
    *("data.test_images=1", f"trainer.max_steps={STEPS}", "trainer.batch_size=1"),
    *("trainer.validate_every=3", "trainer.checkpoint_every=2", "trainer.batch_norm_batches=1"),
    *("trainer.device=cpu", "trainer.workers=0", "task.class_weights=none"),
]
FIRST_STAGE = [f"+first_stage.trainer.max_steps={FIRST_STEPS}"]
REFUSED, STOPPED = 1, (0, 128 + signal.SIGTERM, -signal.SIGTERM)
MISTAKES = ["trainer.batch_size=0", "optim.rl=1", "task.loss=nothing", "data.root=nowhere"]
PAUSE = "pause"
played = Counter()


@unpoolx.register("model", "dot")
def dot(num_classes, width=2):
    nn = torch.nn
    layers = nn.Conv2d(3, width, 1), nn.BatchNorm2d(width), nn.Dropout(0.2)
    return nn.Sequential(*layers, nn.Conv2d(width, num_classes, 1))


unpoolx.register("loss", "unreduced")(lambda logits, target: logits)  # only a step shows it


def cached_compose(*arguments):
    """Hydra takes two thirds of a command's time. The key has all that it reads and can change."""
    stored = Path("run", "config.yaml")
    key = repr((arguments, stored.exists() and stored.read_text()))
    file = Path(f"composed_{hashlib.sha256(key.encode()).hexdigest()}")
    if not file.exists():
        file.write_bytes(pickle.dumps(compose(*arguments)))
    return pickle.loads(file.read_bytes())


class Process:
    """`train`, by command or in Python. At call `when` of `where` it gets a signal, or pauses."""

    def __init__(self, arguments, where=None, when=0, act=None):
        in_python = random.random() < 0.85
        self.pipe, theirs = multiprocessing.Pipe()
        self.pid, self.status = os.fork(), None
        if self.pid:
            theirs.close()
            return
        self.pipe.close()
        status = 70
        try:
            sys.stdout = sys.stderr = open("log", "a", buffering=1)  # noqa: PTH123, SIM115
            print("$", *arguments, where, when, act)
            if where:
                original, calls = getattr(*where), itertools.count()

                def function(*args, **keywords):
                    if (is_due := next(calls) == when) and act == PAUSE:
                        theirs.send(PAUSE)
                        theirs.recv()
                    elif is_due:
                        os.kill(os.getpid(), act)
                    return original(*args, **keywords)

                setattr(*where, function)
            if in_python:
                pairs = (each.lstrip("+").split("=") for each in arguments)
                unpoolx.train(**{key: yaml.safe_load(value) for key, value in pairs})
            else:
                run_command("train", arguments)
            status = 0
        except unpoolx.UserError as error:
            print(error)
            status = REFUSED
        except SystemExit as stop:
            print(stop.code)
            status = REFUSED if isinstance(stop.code, str) else stop.code
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def wait(self):
        """Its exit status, or None if it has paused."""
        try:
            self.pipe.recv()
        except EOFError:
            self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.status

    def go_on(self):
        if self.status is None:
            self.pipe.send("go on")
            self.wait()
        return self.status


class Sequence:
    def __init__(self, seed, staged, folder):
        random.seed(seed)
        self.folder = Path(folder)
        self.start = [*RUN, *FIRST_STAGE * staged, f"run_dir={folder}"]
        self.resume = [f"resume={folder}", "trainer.max_minutes=null"]
        self.places = [self.folder / "first_stage", self.folder]
        self.saved, self.requeues = [0, 0], 0

    def files(self):
        paths = [*self.folder.parent.glob(self.folder.name), *self.folder.rglob("*")]
        return {p: p.is_file() and (p.read_bytes(), p.stat().st_mtime_ns) for p in paths}

    def check_steps(self):
        lasts = [place / "last.pt" for place in self.places]
        saved = [torch.load(last)["step"] if last.exists() else 0 for last in lasts]
        assert all(now >= before for now, before in zip(saved, self.saved, strict=True)), saved
        self.saved = saved

    @property
    def has_started(self):
        return (self.folder / "config.yaml").exists()

    @property
    def command(self):
        return self.resume if self.has_started else self.start

    def refuse(self, arguments):
        before = self.files()
        assert Process(arguments).wait() == REFUSED
        assert self.files() == before
        played["refusals"] += 1

    def time_limit(self):
        assert Process([*self.command, "trainer.max_minutes=1.0e-9"]).wait() == 0

    def stop(self):
        when = random.randrange(4)
        status = Process(self.command, (TrainStep, "__call__"), when, signal.SIGTERM).wait()
        assert status in STOPPED

    def kill(self):
        where = random.choice([(TrainStep, "__call__"), (os, "fsync"), (Path, "unlink")])
        status = Process(self.command, where, random.randrange(6), signal.SIGKILL).wait()
        assert status in (0, -signal.SIGKILL)
        played["kills"] += status != 0

    def mistake(self):
        mistakes = [[*self.command, each] for each in MISTAKES]
        mistakes += [self.start if self.has_started else self.resume]
        if any(self.saved):
            mistakes += [[*self.resume, "model.width=3"]] * 3
        if self.saved[1] < STEPS:
            mistakes += [[*self.command, "task.loss=unreduced"]] * 2
        self.refuse(random.choice(mistakes))

    def second_process(self):
        limited = [*self.command, "trainer.max_minutes=1.0e-9"]
        first = Process(limited, (os, "fsync"), random.randrange(3), PAUSE)
        try:
            if first.wait() is None:
                self.refuse(random.choice([self.start, self.resume]))
                played["second processes"] += 1
        finally:
            assert first.go_on() == 0

    def requeue(self):
        """The second process is about to take the lock when the first one runs, and ends."""
        was_started, limited = self.has_started, [*self.command, "trainer.max_minutes=1.0e-9"]
        second = Process(limited, (run_folder, "locked"), 0, PAUSE)
        assert second.wait() is None
        try:
            self.requeues += 1
            arguments = [*self.command, f"note=first{self.requeues}"]
            first = Process(arguments, (TrainStep, "__call__"), 2, signal.SIGTERM)
            assert first.wait() in STOPPED
            self.check_steps()
        finally:
            status = second.go_on()
        assert status == (0 if was_started else REFUSED)
        assert arguments[-1].replace("=", ": ") in (self.folder / "config.yaml").read_text()
        played["requeues"] += 1

    def play(self, length):
        moves = [self.time_limit, self.stop, self.kill, self.kill, self.mistake, self.mistake]
        for move in random.choices([*moves, self.second_process, self.requeue], k=length):
            move()
            self.check_steps()
        assert Process(self.command).wait() == 0
        self.check_steps()
        assert self.saved[1] == STEPS
        return [torch.load(self.folder / name)["weights"] for name in ("last.pt", "best.pt")]


def main(seeds):
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    run_command("train", [*RUN, "run_dir=warm"])
    calling.compose = training.compose = cached_compose
    gc.freeze()  # or each fork copies all objects as it collects
    unbroken = [Sequence(0, staged, f"unbroken_{staged}").play(0) for staged in (0, 1)]
    for seed in seeds:
        Path("log").write_text("")
        try:
            weights = Sequence(seed, seed % 2, "run").play(6)
            torch.testing.assert_close(weights, unbroken[seed % 2], rtol=0, atol=0)
        except AssertionError:
            print(Path("log").read_text(), f"Seed {seed} failed.")
            raise
        shutil.rmtree("run")
        print(f"Seed {seed} passed.", flush=True)
    print(f"{len(seeds)} sequences passed: {dict(played)}")


if __name__ == "__main__":
    main(range(*map(int, sys.argv[1:])))
