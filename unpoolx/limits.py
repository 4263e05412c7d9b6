"""The largest value of every count and size in the configs, as docs/limits.md lists them.

A test fails for a numeric key that is neither here nor declared to need no limit.
"""

MAX_SIDE = 16_384
MAX_CLASSES = 65_536
MAX_BANDS = 1024
MAX_CHANNELS = 64  # of the images that an autoencoder or the generator draws

# By command; "" is for all that have the key. "a x b" is a product, in which [H,W] counts as H x W.
# Elsewhere a limit holds for each number of a list. Lower limits are checked where a key is used.
LIMITS: dict[str, dict[str, int]] = {
    "": {
        "trainer.batch_size": 65_536,
        "trainer.accumulate": 16_384,
        "trainer.batch_size x trainer.accumulate": 131_072,
        "trainer.eval_batch_size": 65_536,
        "trainer.workers": 256,
        "trainer.max_steps": 10**9,
        "trainer.max_epochs": 10**9,
        "trainer.max_minutes": 10**9,
        "trainer.validate_every": 10**9,
        "trainer.checkpoint_every": 10**9,
        "trainer.patience": 10**9,
        "trainer.min_steps": 10**9,
        "trainer.log_every": 10**9,
        "trainer.batch_norm_batches": 10**9,
        "trainer.calibrate_batches": 10**9,
        "task.size": MAX_SIDE,
        "task.tile": MAX_SIDE,
        "task.crop_size": MAX_SIDE,
        "task.label_stride": MAX_SIDE,
        "task.samples": 10_000,
        "task.labels": 10**9,
        "task.warmup_steps": 10**9,
        "augment.crop": MAX_SIDE,
        "augment.scale": 16,
        "augment.rotate": 360,
        "model.width": 16,
        "model.fc_channels": 65_536,
        "model.width x model.fc_channels": 65_536,
        "model.maps": 4096,
        "model.pool": 16,
        "model.grid": 32,
        "model.samples": 10_000,
        "data.size": 4096,
        "data.train_images": 10**7,
        "data.val_images": 10**7,
        "data.test_images": 10**7,
        "data.models": 65_536,
        "data.hold_out": 360,
        "data.val_every": 5285,
        "data.channels": 1024,
        "data.folds": 10_000,
        "data.fold": 10_000,
    },
    "compare": {"search_steps": 10**9},
    "eval": {"batch_size": 65_536, "workers": 256},
    "predict": {"size": MAX_SIDE, "tile": MAX_SIDE, "margin": 6144, "samples": 10_000},
    "export": {
        "size": MAX_SIDE,
        "batch_size": 1024,
        "batch_size x size": 2**24,
        "max_images": 10_000,
    },
    "render": {"frames": 720, "seconds": 600},
    "visualize": {"channels": 8192, "top": 32, "max_images": 100_000},
}


def limit(key: str, command: str = "") -> int:
    return LIMITS[command][key]
