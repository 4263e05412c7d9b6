import json
import multiprocessing
import os
import shutil
import signal
from datetime import datetime

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unpoolx
from unpoolx import data
from unpoolx.commands.main import run_command
from unpoolx.engine import run_folder
from unpoolx.engine.train_step import TrainStep
from unpoolx.errors import UserError
from unpoolx.tasks.segmentation import Segmentation


def test_a_run_folder_holds_config_metrics_checkpoints_and_events(finished_run):
    names = {path.name for path in finished_run.iterdir()}
    assert {"config.yaml", "metrics.json", "last.pt", "best.pt"} <= names
    tags = EventAccumulator(str(finished_run)).Reload().Tags()
    assert {"train/loss", "train/learning_rate", "val/miou", "val_iou/road"} <= set(tags["scalars"])
    assert tags["images"] == ["val/image_truth_prediction"]


def test_best_is_chosen_on_validation(train, tmp_path, monkeypatch):
    mious, real_scores = iter([0.2, 0.9, 0.5, 0.1, 1.0]), Segmentation.scores
    monkeypatch.setattr(Segmentation, "scores", lambda *a: real_scores(*a) | {"miou": next(mious)})
    train(tmp_path, "trainer.validate_every=1")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert [entry["miou"] for entry in metrics["history"]] == [0.2, 0.9, 0.5, 0.1]
    assert metrics["best"]["step"] == torch.load(tmp_path / "best.pt")["step"] == 2


def test_batch_norm_statistics_fit_the_saved_weights_after_one_step(train, tmp_path):
    whole_set = ["augment=none", "trainer.batch_size=10", "trainer.max_steps=1", "optim.lr=0.05"]
    model = unpoolx.load(train(tmp_path, *whole_set) / "last.pt")
    split = data.create("scenes", size=[32, 48], train_images=10).split("train")
    images = torch.stack([split.image(index) for index in range(10)]) / 255
    block = model.encoder[0].blocks[0]
    variance, mean = torch.var_mean(block.conv(model.preprocess(images)), dim=(0, 2, 3))
    torch.testing.assert_close(block.norm.norm.running_mean, mean, rtol=1e-3, atol=1e-2)
    torch.testing.assert_close(block.norm.norm.running_var, variance, rtol=1e-3, atol=0)


@pytest.mark.parametrize(("crop", "batches"), [("[16,16]", 7), ("null", 3)])
def test_statistics_of_crops_may_take_more_than_an_epoch(train, tmp_path, crop, batches):
    keys = ["trainer.max_steps=1", "trainer.batch_norm_batches=7", f"augment.crop={crop}"]
    model = unpoolx.load(train(tmp_path, *keys))
    assert model.encoder[0].blocks[0].norm.norm.num_batches_tracked == batches


def test_running_statistics_forget_their_initial_values_at_once(train, tmp_path):
    still = ["augment=none", "trainer.batch_size=10", "trainer.max_steps=2", "optim.lr=0"]
    running = unpoolx.load(train(tmp_path / "a", *still, "trainer.batch_norm=running"))
    recomputed = unpoolx.load(train(tmp_path / "b", *still))
    variances = (
        model.encoder[0].blocks[0].norm.norm.running_var for model in (running, recomputed)
    )
    torch.testing.assert_close(*variances, rtol=1e-3, atol=0)


def test_accumulated_batches_give_the_update_of_one_large_batch(train, finished_run, tmp_path):
    common = ["decoder=zero", "optim=sgd", "trainer.batch_norm=frozen", f"init={finished_run}"]
    common += ["augment.scale=[0.5,1.0]", "trainer.max_steps=1", "augment.crop=[32,48]"]
    large = unpoolx.load(train(tmp_path / "a", *common, "trainer.batch_size=6"))
    small = train(tmp_path / "b", *common, "trainer.batch_size=2", "trainer.accumulate=3")
    torch.testing.assert_close(unpoolx.load(small).state_dict(), large.state_dict())
    assert not torch.allclose(large.classifier.bias, unpoolx.load(finished_run).classifier.bias)


def test_a_loss_that_is_not_finite_spares_the_checkpoint(tiny, refusal, tmp_path, monkeypatch):
    real_step = TrainStep.__call__

    def step(self, batches, number):
        if number == 2:
            self.model.classifier.bias.data[0] = torch.nan
        return real_step(self, batches, number)

    monkeypatch.setattr(TrainStep, "__call__", step)
    message = refusal("train", *tiny, "trainer.checkpoint_every=1", f"run_dir={tmp_path}")
    assert "The loss is nan at step 3" in message
    assert torch.load(tmp_path / "last.pt")["step"] == 2


def test_weights_that_are_not_finite_are_never_saved(tiny, refusal, tmp_path):
    explode = ["optim=sgd", "optim.lr=1e38", "task.loss_mean=images", "trainer.checkpoint_every=1"]
    assert "not finite at step 1" in refusal("train", *tiny, *explode, f"run_dir={tmp_path}")
    assert not (tmp_path / "last.pt").exists()


def test_running_out_of_memory_says_what_to_lower(tiny, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainStep, "__call__", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "Lower trainer.batch_size" in refusal("train", *tiny, f"run_dir={tmp_path}")


@pytest.fixture
def forked():
    """Only forked workers see a test's patches."""
    before = multiprocessing.get_start_method()
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_sample_is_reported_plainly(forked, tiny, refusal, tmp_path, monkeypatch, workers):
    def unreadable(*_):
        raise UserError("7.png is cut short.")

    monkeypatch.setattr(Segmentation, "training_sample", unreadable)
    message = refusal("train", *tiny, f"trainer.workers={workers}", f"run_dir={tmp_path}")
    assert message == "Error: 7.png is cut short."


def test_a_killed_loader_process_says_what_to_lower(forked, tiny, refusal, tmp_path, monkeypatch):
    parent = os.getpid()

    def killed(*_):
        assert os.getpid() != parent
        signal.raise_signal(signal.SIGKILL)

    monkeypatch.setattr(Segmentation, "training_sample", killed)
    message = refusal("train", *tiny, "trainer.workers=1", f"run_dir={tmp_path}")
    assert "Lower trainer.workers" in message


def test_a_new_run_never_overwrites_another(tiny, refusal, finished_run):
    before = (finished_run / "last.pt").read_bytes()
    assert "already holds a run" in refusal("train", *tiny, f"run_dir={finished_run}")
    assert (finished_run / "last.pt").read_bytes() == before


def test_runs_of_the_same_second_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run_folder, "datetime", type("Clock", (), {"now": lambda: datetime.min}))
    assert len({run_folder.fresh_folder("segnet") for _ in range(3)}) == 3


def test_two_processes_cannot_train_in_one_folder(start, refusal, finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    hold = (
        "import pathlib, sys, time; from unpoolx.engine.run_folder import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); time.sleep(600)"
    )
    start("-c", hold, folder).stdout.readline()
    assert "Another process is training" in refusal("train", f"resume={folder}")


def test_fine_tuning_replaces_only_the_classifier(train, finished_run, tmp_path, capsys):
    saved = torch.load(finished_run / "best.pt")
    for key in ("classifier.weight", "classifier.bias"):
        saved["weights"][key] = saved["weights"][key][:3]
    saved["model"]["arguments"]["num_classes"] = 3
    torch.save(saved, tmp_path / "three.pt")
    tuned = unpoolx.load(train(tmp_path / "run", f"init={tmp_path / 'three.pt'}", "optim.lr=0"))
    assert "Replaced, as new or of another shape: classifier." in capsys.readouterr().out
    assert tuned.classifier.out_channels == 7
    key = "decoder.3.blocks.0.conv.weight"
    assert torch.equal(tuned.state_dict()[key], saved["weights"][key])


def test_fine_tuning_from_another_network_is_refused(tiny, refusal, finished_run):
    message = refusal("train", *tiny, "model.width=0.25", f"init={finished_run}")
    assert "No layer of the checkpoint fits" in message


def test_the_jobs_of_a_sweep_share_neither_state_nor_failure(
    tiny, refusal, finished_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    sweep = ["trainer.validate_every=2", "seed=-1,0", "decoder=zero,switch", "run_dir=my sweep"]
    assert "seed must be" in refusal("train", "--multirun", *tiny, *sweep)
    assert [path.name for path in tmp_path.iterdir()] == ["my sweep"]
    assert unpoolx.load(tmp_path / "my sweep" / "2").arguments["decoder"] == "zero"
    last, alone = (unpoolx.load(run) for run in (tmp_path / "my sweep" / "3", finished_run))
    torch.testing.assert_close(last.state_dict(), alone.state_dict(), rtol=0, atol=0)
    assert "one folder" in refusal("train", "--multirun", "resume=my sweep/2,my sweep/3")


def test_a_recipe_may_lie_outside_the_package(tiny, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text("# @package _global_\noptim: {lr: 0.125}")
    own = ["experiment=mine", "trainer.max_steps=1", f"run_dir={tmp_path / 'run'}"]
    run_command("train", ["--config-dir", str(tmp_path), *tiny, *own])
    assert torch.load(tmp_path / "run" / "last.pt")["training"]["config"]["optim"]["lr"] == 0.125
