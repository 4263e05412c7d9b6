"""`unpoolx import`, on the authors' file and on generated ones."""

import hashlib
import itertools
import struct

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import unpoolx
from unpoolx.checkpoints import checkpoint
from unpoolx.commands.main import run_command
from unpoolx.importing import enet


class Layer(dict):
    def __init__(self, kind, *modules, **fields):
        super().__init__(fields, **({"modules": dict(enumerate(modules, 1))} if modules else {}))
        self.kind = kind


def text(string):
    return struct.pack("<i", len(string)) + string.encode()


def header(kind, index):
    return struct.pack("<ii", 4, index) + text("V 1") + text(kind)


def tensor_bytes(sizes, strides, count, values, indices):
    layout = struct.pack(f"<i{2 * len(sizes)}qq", len(sizes), *sizes, *strides, 1)
    start = header("torch.CudaTensor", next(indices)) + layout
    return start + header("torch.CudaStorage", next(indices)) + struct.pack("<q", count) + values


def serialised(value, indices=None):
    """As Torch7's torch.save writes it."""
    indices = indices or itertools.count(1)
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return struct.pack("<i", 2) + text(value)
    if isinstance(value, torch.Tensor):
        values = value.numpy().tobytes()
        return tensor_bytes(value.shape, value.stride(), value.numel(), values, indices)
    if not isinstance(value, dict):
        return struct.pack("<id", 1, value)
    start = header(value.kind, next(indices)) if isinstance(value, Layer) else b""
    start += struct.pack("<iii", 3, next(indices), len(value))
    return start + b"".join(serialised(each, indices) for pair in value.items() for each in pair)


def conv(before, after, *kernel, bias=False, kind="cudnn.SpatialConvolution", **geometry):
    weight = torch.randn(after, before, *kernel) / (before * kernel[0] * kernel[1]) ** 0.5
    weight = weight.transpose(0, 1).contiguous() if "Full" in kind else weight
    return Layer(kind, weight=weight, **geometry, **({"bias": torch.randn(after)} if bias else {}))


def norm(n):
    scales = {key: torch.rand(n) + 0.5 for key in ("weight", "running_var")}
    shifts = {key: torch.randn(n) / 4 for key in ("bias", "running_mean")}
    return Layer("nn.SpatialBatchNormalization", **scales, **shifts)


def prelu(n):
    return Layer("nn.PReLU", weight=torch.rand(n))


def bottleneck(before, after, middle=1, p=None):
    n, down, full = after // 4, before < after, "nn.SpatialFullConvolution"
    other = [Layer("nn.SpatialMaxPooling")] if down else [Layer("nn.Identity")]
    if before > after:
        middle = [conv(n, n, 3, 3, bias=True, kind=full)]
        other = [conv(before, after, 1, 1), norm(after), Layer("nn.SpatialMaxUnpooling")]
    elif middle == "asymmetric":
        middle = [conv(n, n, 1, 5), conv(n, n, 5, 1, bias=True)]
    else:
        middle = [conv(n, n, 3, 3, bias=True, dilation=middle)]
    first = conv(before, n, 1 + down, 1 + down, stride=1 + down)
    main = [first, norm(n), prelu(n), *middle, norm(n), prelu(n), conv(n, after, 1, 1), norm(after)]
    main += [Layer("nn.SpatialDropout", p=p)] if p else []
    both = Layer("nn.ConcatTable", Layer("nn.Sequential", *main), Layer("nn.Sequential", *other))
    return Layer("nn.Sequential", both, Layer("nn.CAddTable"), prelu(after))


def their_enet(outputs=20):
    first = conv(3, 13, 3, 3, bias=True, stride=2), Layer("nn.SpatialMaxPooling")
    layers = [Layer("nn.ConcatTable", *first), Layer("nn.JoinTable"), norm(16), prelu(16)]
    layers += [bottleneck(before, 64, p=0.01) for before in (16, 64, 64, 64, 64)]
    layers += [bottleneck(64, 128, p=0.1)]
    context = (1, 2, "asymmetric", 4, 1, 8, "asymmetric", 16)
    layers += [bottleneck(128, 128, middle, p=0.1) for middle in 2 * context]
    layers += [bottleneck(*pair) for pair in itertools.pairwise((128, 64, 64, 64, 16, 16))]
    last = conv(16, outputs, 2, 2, bias=True, kind="nn.SpatialFullConvolution")
    return Layer("nn.Sequential", *layers, last)


def run_as_torch7(layer, x, pools):
    kind, children = layer.kind.partition(".")[2], layer.get("modules", {}).values()
    own = {key: each.double() for key, each in layer.items() if isinstance(each, torch.Tensor)}
    match kind:
        case "Sequential":
            for child in children:
                x = run_as_torch7(child, x, pools)
        case "ConcatTable":
            x = [run_as_torch7(child, x, pools) for child in children]
        case "JoinTable":
            x = torch.cat(x, 1)
        case "CAddTable":
            x = x[0] + F.pad(x[1], (0, 0, 0, 0, 0, x[0].shape[1] - x[1].shape[1]))
        case "SpatialConvolution":
            step = layer.get("dilation", 1)
            padding = [(side - 1) // 2 * step for side in own["weight"].shape[2:]]
            x = F.conv2d(x, **own, stride=layer.get("stride", 1), padding=padding, dilation=step)
        case "SpatialFullConvolution":
            pad = own["weight"].shape[-1] - 2
            x = F.conv_transpose2d(x, **own, stride=2, padding=pad, output_padding=pad)
        case "SpatialBatchNormalization":
            x = F.batch_norm(x, **own, eps=1e-3)
        case "PReLU":
            x = F.prelu(x, own["weight"])
        case "SpatialDropout":
            x = x * (1 - layer["p"])
        case "SpatialMaxPooling":
            x, indices = F.max_pool2d(x, 2, return_indices=True)
            pools.append(indices)
        case "SpatialMaxUnpooling":
            x = F.max_unpool2d(x, pools.pop(), 2)
    return x


@pytest.fixture(scope="module")
def generated():
    torch.manual_seed(0)
    network = their_enet()
    return network, serialised(network)


@pytest.fixture
def imported(generated, tmp_path, monkeypatch):
    """The generated file, imported as if it were the authors'."""
    monkeypatch.setattr(enet, "SHA256", hashlib.sha256(generated[1]).hexdigest())
    source, out = tmp_path / "model best (1).net", tmp_path / "enet.pt"
    source.write_bytes(generated[1])
    run_command("import", [f"source={source}", f"out={out}"])
    return out


def test_the_authors_model_gives_their_classes(real_data, tmp_path):
    folder, out = real_data / "enet_authors", tmp_path / "enet.pt"
    run_command("import", [f"source={folder / 'model-best.net'}", f"out={out}"])
    (frame,) = (real_data / "camvid" / "val").glob("0016E5_07973.*")
    reference = np.asarray(Image.open(folder / "0016E5_07973_classes.png"))
    assert (np.asarray(unpoolx.predict(out, frame)) == reference).mean() >= 0.999


def test_the_checkpoint_computes_what_the_files_layers_do(generated, imported):
    image, model = torch.rand(1, 3, 24, 32, dtype=torch.double), unpoolx.load(imported).double()
    expected = run_as_torch7(generated[0], image, [])[:, 1:]
    torch.testing.assert_close(model(image), expected, rtol=1e-4, atol=1e-5 * expected.std().item())
    saved = checkpoint.read(imported)
    assert (model.class_names[0], model.class_names[-1]) == ("road", "bicycle")
    assert saved["data"]["class_colours"][0] == [128, 64, 128]
    assert "CC BY-NC 4.0" in saved["terms"]


def test_fine_tuning_keeps_the_slopes_and_the_terms(imported, tiny, tmp_path, capsys):
    run = tmp_path / "run"
    keys = [*tiny[2:], "model=enet", "optim.lr=0", "trainer.max_steps=1", f"init={imported}"]
    run_command("train", [*keys, f"run_dir={run}"])
    assert "another shape: classifier.\n" in capsys.readouterr().out
    run_command("train", [f"resume={run}", "trainer.max_steps=2"])
    start, tuned = checkpoint.read(imported), checkpoint.read(run / "last.pt")
    slopes = "up5.expand_norm.act.weight"
    assert torch.equal(tuned["weights"][slopes], start["weights"][slopes])
    assert tuned["terms"] == start["terms"]
    assert (enet.is_imported(start), enet.is_imported(tuned)) == (True, False)


def test_only_an_earlier_import_is_overwritten(imported, refusal, tmp_path):
    (source,) = tmp_path.glob("*.net")
    run_command("import", [f"source={source}", f"out={imported}"])
    imported.write_text("mine")
    assert "left as it is" in refusal("import", f"source={source}", f"out={imported}")
    assert imported.read_text() == "mine"


def network_with(weight):
    return serialised(Layer("nn.Sequential", Layer("nn.SpatialConvolution", weight=weight)))


def claiming(sizes, strides, count):
    return network_with(tensor_bytes(sizes, strides, count, bytes(4), itertools.count(100)))


ITSELF = struct.pack("<ii", 4, 1)
LUA_FUNCTION = struct.pack("<ii", 8, 100) + text("os.exit()") + bytes(4)
REFUSED = {
    "is empty": lambda _: b"",
    "a PyTorch file": lambda _: b"PK\3\4" + bytes(100),
    "a web page": lambda _: b"<!DOCTYPE html>",
    "not in Torch7's binary format": lambda _: b"4\n1\n3\nV 1\n",
    "cut short": lambda whole: whole[:-1],
    "another checksum": lambda whole: whole,
    "over 8 MiB": lambda whole: whole + bytes(2**23),
    "has the shape [16, 12, 2, 2], not [16, 20, 2, 2]": lambda _: serialised(their_enet(12)),
    "'nn.Linear' in place of": lambda _: serialised(Layer("nn.Linear", weight=torch.ones(2))),
    "fewer layers": lambda _: serialised(Layer("nn.Sequential", ITSELF)),
    "lacks initial.conv.weight": lambda _: network_with(LUA_FUNCTION),
    "4,000,000,000,000 bytes": lambda _: claiming([1], [1], 10**12),
    "its storage cannot hold": lambda _: claiming([13, 3, 3, 3], [2**40] * 4, 1),
    "has the shape [1000000, 1000000]": lambda _: claiming([10**6] * 2, [0, 0], 1),
    "nest too deeply": lambda _: b"".join(struct.pack("<iii", 3, k, 1) for k in range(1, 9999)),
    "no known type": lambda _: struct.pack("<iiii", 3, 1, 2**31 - 1, 99),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_any_other_file_is_refused_with_the_reason(reason, generated, tmp_path):
    (tmp_path / "file.net").write_bytes(REFUSED[reason](generated[1]))
    with pytest.raises(unpoolx.errors.UserError) as refused:
        enet.convert(tmp_path / "file.net")
    assert reason in str(refused.value)


def test_torch7s_start_has_uniform_scales_and_counts_the_classifiers_inputs():
    model = unpoolx.models.create("enet", num_classes=4, init="torch7")
    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    scales = torch.cat([each.weight for each in norms]).detach().sort().values
    torch.testing.assert_close(scales, torch.linspace(0, 1, len(scales)), atol=0.03, rtol=0)
    assert model.classifier.weight.abs().max().item() == pytest.approx(1 / 8, rel=0.05)
