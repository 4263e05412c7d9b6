import pickle
import zipfile
from pathlib import Path

import pytest
import torch

import unpoolx
from unpoolx.errors import UserError


class Touches:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def saved(finished_run):
    return torch.load(finished_run / "best.pt", weights_only=True)


def test_a_loaded_model_is_float32_in_eval_mode_and_draws_no_random_numbers(saved, tmp_path):
    saved["weights"]["classifier.weight"] = saved["weights"]["classifier.weight"].half()
    torch.save(saved, tmp_path / "half.pt")
    state = torch.get_rng_state()
    model = unpoolx.load(str(tmp_path / "half.pt"))
    assert torch.equal(state, torch.get_rng_state())
    assert not any(layer.training for layer in model.modules())
    assert torch.equal(model.classifier.weight, saved["weights"]["classifier.weight"].float())
    assert model(torch.rand(1, 3, 37, 41)).shape == (1, 7, 37, 41)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_cut_checkpoint_is_refused(finished_run, tmp_path, share):
    whole = (finished_run / "best.pt").read_bytes()
    (tmp_path / "cut.pt").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(UserError, match="cut short or damaged"):
        unpoolx.load(tmp_path / "cut.pt")


def test_a_flipped_bit_in_a_weight_is_noticed(finished_run, saved, tmp_path):
    content = bytearray((finished_run / "best.pt").read_bytes())
    content[content.index(saved["weights"]["classifier.weight"].numpy().tobytes())] ^= 1
    (tmp_path / "flipped.pt").write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        unpoolx.load(tmp_path / "flipped.pt")


def test_foreign_files_are_refused_and_run_no_code(saved, tmp_path):
    trap = Touches(tmp_path / "ran")
    torch.save(torch.nn.Linear(1, 1).state_dict(), tmp_path / "state_dict.pt")
    torch.save(torch.ones(2), tmp_path / "tensor.pt")
    torch.save(saved | {"extra": trap}, tmp_path / "object.pt")
    (tmp_path / "pickle.pt").write_bytes(pickle.dumps(trap))
    (tmp_path / "text.pt").write_text("version https://git-lfs.github.com/spec/v1")
    with zipfile.ZipFile(tmp_path / "archive.pt", "w") as archive:
        archive.writestr("notes.txt", "hello")
    for path in tmp_path.glob("*.pt"):
        with pytest.raises(UserError, match="not an unpoolx checkpoint"):
            unpoolx.load(path)
    assert not trap.path.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "has checkpoint format 3.*Upgrade"),
        ({"weights": None}, "lacks parts"),
        ({"weights": {}}, "do not fit segnet_basic"),
        ({"model": {"name": "os.system", "arguments": {}}}, "Unknown model"),
        ({"model": {"name": "segnet", "arguments": {"_target_": "os.abort"}}}, "'_target_'"),
    ],
)
def test_unreadable_content_is_refused(saved, tmp_path, change, message):
    torch.save(saved | change, tmp_path / "changed.pt")
    with pytest.raises(UserError, match=message):
        unpoolx.load(tmp_path / "changed.pt")
