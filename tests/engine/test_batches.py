import torch

from unpoolx.engine.batches import EvaluationBatches, TrainingBatches
from unpoolx.engine.distributed import DistributedContext

CPU = torch.device("cpu")


class Numbers:
    """A task, and its own source, of ten samples. The last three are larger."""

    collate = staticmethod(torch.utils.data.default_collate)
    source = property(lambda self: self)

    def split(self, name):
        return range(10)

    def training_size(self):
        return 10

    def training_sample(self, index, step):
        return {"index": torch.tensor(index), "noise": torch.rand(())}

    def evaluation_sample(self, split, index):
        return {"image": torch.full((1 + (index >= 7),), index)}


def stream(key, world=None, seed=0, position=0, steps=5):
    batches = TrainingBatches(
        Numbers(), world or DistributedContext(CPU), seed, range(steps), position, 4
    )
    return torch.cat([batch[key] for (batch,) in batches.load(workers=0)]).tolist()


def test_each_epoch_is_a_new_shuffle_of_every_sample():
    order = stream("index")
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]
    assert order != stream("index", seed=1)
    assert len(set(stream("noise"))) == 20


def test_a_sample_depends_only_on_its_position():
    whole = stream("noise")
    assert stream("noise", position=8, steps=3) == whole[8:]
    assert stream("noise", DistributedContext(CPU, rank=1, size=2)) == whole[1::2]


def test_loading_leaves_the_models_random_numbers_alone():
    state = torch.get_rng_state()
    stream("noise")
    assert torch.equal(torch.get_rng_state(), state)


def test_evaluation_batches_hold_one_size_and_every_sample_once():
    items = EvaluationBatches(Numbers(), "val", range(0, 10, 4), 4).load(workers=0)
    batches = [batch["image"][:, 0].tolist() for item in items for batch in item]
    assert batches == [[0, 1, 2, 3], [4, 5, 6], [7], [8, 9]]
