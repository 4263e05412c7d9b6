import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from unpoolx.commands.main import run_command

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("model=segent", "Unknown model 'segent'. Did you mean 'segnet'? Choose from:"),
        ("decoder=zeros", "Did you mean 'zero'?"),
        ("data=camvod", "Did you mean 'camvid'?"),
        ("experiment=nothing", "Unknown experiment 'nothing'"),
        ("modle=segnet", "Unknown key 'modle'. Did you mean 'model'?"),
        ("trainer.max_step=3", "Did you mean 'trainer.max_steps'?"),
        ("traner.max_steps=3", "Did you mean 'trainer'?"),
        ("+trainer.speed=3", "Unknown trainer key 'speed'"),
        ("+model.depth=3", "Unknown segnet_basic argument 'depth'"),
        ("experiment=own_small_set_pretrained", "no argument 'encoder'. It is for encoder_decoder"),
        ("segnet", "Write key=value"),
        ("trainer.max_steps=many", "trainer.max_steps cannot be 'many'"),
        ("trainer.batch_size=0", "trainer.batch_size must be a number above 0"),
        ("trainer.device=abacus", "There is no device 'abacus'"),
        ("trainer.workers=-1", "workers must be auto or a number"),
        ("optim.lr=-1", "optim.lr must be a number at least 0"),
        ("optim.lr=${nothing}", "Interpolation key 'nothing' not found"),
        ("augment.crop=[5]", "augment.crop must be [height,width]"),
        ("task.class_weights=[1,2]", "must list 7 numbers"),
        ("model.width=0", "width"),
        ("seed=-1", "seed must be a whole number"),
        ("seed=true", "seed must be a whole number"),
        ("task.size=[true,3]", "task.size must be [height,width]"),
        ("init=nothing.pt", "There is no file nothing.pt"),
    ],
)
def test_a_mistake_names_its_fix_and_leaves_nothing(
    tiny, refusal, tmp_path, monkeypatch, mistake, message
):
    monkeypatch.chdir(tmp_path)
    assert message in refusal("train", *tiny, mistake)
    assert not list(tmp_path.iterdir())


def test_missing_folders_are_named(refusal, tmp_path):
    missing = tmp_path / "nowhere"
    assert str(missing) in refusal("train", "data=camvid", f"data.root={missing}")
    assert "no config.yaml" in refusal("train", f"resume={missing}")


def test_eval_says_what_it_needs(refusal, finished_run, tmp_path):
    run = f"checkpoint={finished_run}"
    assert "checkpoint=FILE" in refusal("eval")
    assert "holds no checkpoint" in refusal("eval", f"checkpoint={tmp_path}")
    assert "not an unpoolx checkpoint" in refusal("eval", f"{run}/config.yaml")
    assert "Choose from: test, train, val" in refusal("eval", run, "split=valid")
    assert "the 7 classes of scenes" in refusal("eval", run, "data=camvid", f"data.root={tmp_path}")
    assert "Name a JSON file" in refusal("eval", run, f"out={finished_run / 'last.pt'}")


@pytest.mark.parametrize("command", [["train.py", "model=segent"], ["-m", "unpoolx", "trian"]])
def test_a_real_process_fails_with_one_line(command):
    done = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Unknown") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("command", ["predict", "render", "export", "eval", "visualize"])
def test_a_command_that_reads_a_checkpoint_offers_no_model(command, refusal, capsys):
    assert "Unknown key 'model'" in refusal(command, "checkpoint=enet_camvid", "model=enet")
    with pytest.raises(SystemExit):
        run_command(command, ["--help"])
    text = capsys.readouterr().out
    assert "checkpoint: null" in text and "segnet" not in text


@pytest.mark.parametrize("command", ["train", "compare"])
def test_a_command_that_trains_lists_the_choices(command, capsys):
    with pytest.raises(SystemExit):
        run_command(command, ["--help"])
    assert "optim: adam, adamw, sgd, soap" in capsys.readouterr().out


def test_resuming_a_finished_run_says_so(finished_run, tmp_path, capsys):
    run_command("train", [f"resume={shutil.copytree(finished_run, tmp_path / 'run')}"])
    assert "is finished. To train it further" in capsys.readouterr().out
