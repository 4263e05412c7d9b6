"""Real gloo processes on loopback, against the same work done in this one."""

import json
import socket

import pytest
import torch

import unpoolx
from unpoolx.commands.main import run_command

# The random crops pad with void, so the ranks' scored pixels differ; so do their 3 and 2 samples.
# The zero decoder has no switches for rounding to flip.
RUN = [
    "decoder=zero",
    "optim=sgd",
    "optim.lr=0.001",
    "augment.scale=[0.5,1.0]",
    "augment.crop=[32,48]",
    "trainer.batch_norm=frozen",
    "trainer.batch_size=5",
    "trainer.accumulate=2",
    "trainer.checkpoint_every=1",
    "trainer.ema=0.5",
    "task.loss=[cross_entropy,{name:dice,per_image:true}]",
]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.fixture
def torchrun(start):
    def run(ranks, *command):
        place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *place]
        process = start(*launcher, "-m", "unpoolx", *command)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    return run


@pytest.fixture(scope="module")
def overrides(finished_run):
    return [*RUN, f"init={finished_run}"]  # frozen BatchNorm needs trained statistics


@pytest.fixture(scope="module")
def alone(train, overrides, tmp_path_factory):
    return train(tmp_path_factory.mktemp("alone"), *overrides)


def update(folder, start):
    after, before = unpoolx.load(folder / "last.pt"), unpoolx.load(start)
    pairs = zip(after.parameters(), before.parameters(), strict=True)
    return torch.cat([(new - old).flatten() for new, old in pairs])


def assert_same_update(folder, alone, start):
    ours, expected = update(folder, start), update(alone, start)
    assert (ours - expected).norm() < 1e-3 * expected.norm()


def test_two_ranks_give_one_ranks_update(torchrun, tiny, overrides, alone, finished_run, tmp_path):
    output = torchrun(2, "train", *tiny, *overrides, "run_dir=runs/${now:%f}")  # differs by rank
    (folder,) = (tmp_path / "runs").iterdir()
    assert output.count("the global batch of 2 processes") == 1
    assert_same_update(folder, alone, finished_run)


def test_three_ranks_give_one_ranks_scores(torchrun, finished_run, tmp_path):
    # Seven images in two batches: one rank has none.
    command = [f"checkpoint={finished_run}", "device=cpu"]
    torchrun(3, "eval", *command, f"out={tmp_path / 'three.json'}", "per_image=three.csv")
    run_command("eval", [*command, f"out={tmp_path / 'one.json'}", f"per_image={tmp_path}/one.csv"])
    assert (tmp_path / "three.csv").read_text() == (tmp_path / "one.csv").read_text()
    one, three = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("one", "three"))
    assert three["images"] == 7
    assert [each["pixels"] for each in three["classes"]] == [c["pixels"] for c in one["classes"]]
    for score in ("miou", "class_accuracy", "global_accuracy", "boundary_f1"):
        assert three[score] == pytest.approx(one[score], abs=1e-9)


def test_a_dead_node_ends_the_other_and_one_rank_resumes(
    start, mishap_script, tiny, overrides, alone, finished_run, tmp_path
):
    # No torchrun here: on another machine, nothing would kill the survivor.
    world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    command = [*tiny, *overrides]
    survivor = start("-m", "unpoolx", "train", *command, RANK="0", **world)
    start(mishap_script, "SIGKILL", 2, *command, RANK="1", **world)
    output = survivor.communicate(timeout=600)[0]
    assert survivor.returncode == 1
    assert "Another process of this run has died" in output
    (folder,) = (tmp_path / "runs").iterdir()
    run_command("train", [f"resume={folder}"])
    assert_same_update(folder, alone, finished_run)
