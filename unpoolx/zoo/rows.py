"""The rows of the model zoo: how each is run, and the figures published for it."""

from dataclasses import dataclass, field, replace

from unpoolx.api.config import compose
from unpoolx.checks import check_choice
from unpoolx.engine.build import Config, resolved
from unpoolx.engine.resuming import changes_to_result
from unpoolx.engine.run_folder import BEST, LAST
from unpoolx.models.pretrained import ALIASES, PREPROCESSING
from unpoolx.recipe_names import aliases
from unpoolx.zoo import table1

AUTHORS_ENET = "imported ENet"


def names_a_file(pretrained: str | bool | None) -> bool:
    return isinstance(pretrained, str) and pretrained not in (*ALIASES, *PREPROCESSING)


@dataclass(frozen=True)
class ZooRow:
    section: str
    title: str
    command: str  # the overrides of train, or of compare if they name decoders or models
    published: dict[str, float] = field(default_factory=dict)
    remark: str = ""  # follows the published figure of `score`
    data: str = "camvid"
    score: str = "miou"  # the one that stands for the row
    by_paper: bool = False  # whether the recipe is the authors'
    pretraining: str | None = None  # the other data that its first weights have seen
    init: str | None = None  # what the user's init= must be: AUTHORS_ENET, or a run of that row
    scored: str = BEST
    samples: bool = False  # whether to score Monte Carlo sampling beside weight averaging
    ships: bool = False
    # A study trains each of these further overrides on each draw of the labels.
    conditions: dict[str, str] = field(default_factory=dict)
    draws: int = 5

    @property
    def overrides(self) -> list[str]:
        return self.command.split()

    @property
    def compares(self) -> bool:
        return any(each.startswith(("decoders=", "models=")) for each in self.overrides)

    @property
    def pictures(self) -> tuple[str, ...]:
        """Kept beside the result. They show a model's outputs, never a data set's images."""
        if self.section == "controls":
            return ()
        if self.conditions:
            return ("errors",)
        if self.compares:
            of_models = any(each.startswith("models=") for each in self.overrides)
            return ("outputs", "scores") if of_models else ("outputs", "scores", "quality")
        if self.section == "camvid":
            return ("outputs", "confidence") if self.samples else ("outputs",)
        if self.section != "generator":
            return ()
        transformed = ["transformations"] * bool(self.config()["task"]["augment"])
        return ("view_interpolation", "class_interpolation", *transformed)

    def condition(self, name: str, draw: int) -> "ZooRow":
        words = f"{self.command} {self.conditions[name]} seed={draw} task.label_seed={draw}".split()
        last_of_each_key = {word.partition("=")[0]: word for word in words}
        return replace(self, command=" ".join(last_of_each_key.values()), conditions={})

    def config(self) -> Config:
        return resolved(compose("compare" if self.compares else "train", self.overrides))

    def departures(self, saved: Config) -> list[str]:
        """How a run's config differs from this row's, but for where its files lay."""
        own = self.config()
        if own.get("models"):  # against whichever model this run has
            return min((self._of_model(name).departures(saved) for name in own["models"]), key=len)
        if self.compares:  # against the first decoder and seed, or whichever this run has
            own |= {"decoder": saved["decoder"], "seed": saved["seed"]}
            if saved["optim"]["lr"] in (own["learning_rates"] or ()):
                own["optim"]["lr"] = saved["optim"]["lr"]
            own = {key: own[key] for key in saved}
        if own["model"].get("pretrained") and names_a_file(saved["model"].get("pretrained")):
            own["model"]["pretrained"] = saved["model"]["pretrained"]
        if self.init:
            own["init"] = saved["init"] or self.init
        return changes_to_result(saved, own)

    def _of_model(self, name: str) -> "ZooRow":
        others = [each for each in self.overrides if not each.startswith("models=")]
        return replace(self, command=" ".join([*others, f"model={name}", "decoders=null"]))


SEGNET = {"class_accuracy": 0.652, "miou": 0.556}
BAYESIAN = {"global_accuracy": 0.869, "class_accuracy": 0.763, "miou": 0.631}
DOUBTFUL = ", doubtful"  # an mIoU that may follow another definition: see docs/model-zoo.md
ENET = {"class_accuracy": 0.683, "miou": 0.513}
FIVE = "switch,zero,dense_transpose,bilinear,skip"
EIGHT = f"{FIVE},subpixel,dysample,index"
SEARCH = "seeds=[0,1,2] learning_rates=[0.003,0.01,0.03]"
LABELS_ALONE = "experiment=swwae_mnist_labels_alone"
MANY_LABELS_ALONE = (
    f"{LABELS_ALONE} optim.weight_decay=0.5 model.stage_dropout=0.3 model.dropout=0.2"
)
SEGNET_DECODERS = "decoders=[switch,zero,transpose]"
SEGNET_TRIALS = f"experiment=own_segnet_camvid_trial {SEGNET_DECODERS} seeds=[0] split=val"
ENET_ON_CRACKS = "experiment=own_decoders_small_set data=crackforest model=enet model.width=1"
IN_BFLOAT16 = "decoders=[switch] seeds=[0,1,2] split=val trainer.precision=bfloat16"

# In the order of the tables.
ROWS = {
    "own_segnet_camvid": ZooRow(
        "camvid",
        "SegNet",
        "experiment=own_segnet_camvid",
        SEGNET,
        "; 60.1 with 3,433 images",
        pretraining="ImageNet",
    ),
    # The SegNet authors' solvers never validate. So their last step is scored, and validation,
    # which only draws the curve, may be rarer and without sampling.
    "paper_segnet_camvid": ZooRow(
        "camvid",
        "SegNet",
        "experiment=paper_segnet_camvid trainer.validate_every=4000",
        SEGNET,
        by_paper=True,
        pretraining="ImageNet",
        scored=LAST,
    ),
    "own_bayesian_segnet_camvid": ZooRow(
        "camvid",
        "Bayesian SegNet",
        "experiment=own_bayesian_segnet_camvid",
        BAYESIAN,
        DOUBTFUL,
        pretraining="ImageNet",
        init="own_segnet_camvid",
        samples=True,
    ),
    "paper_bayesian_segnet_camvid": ZooRow(
        "camvid",
        "Bayesian SegNet",
        "experiment=paper_bayesian_segnet_camvid task.samples=0",
        BAYESIAN,
        DOUBTFUL,
        by_paper=True,
        pretraining="ImageNet",
        scored=LAST,
        samples=True,
    ),
    "paper_segnet_basic_camvid": ZooRow(
        "camvid",
        "SegNet-Basic",
        "experiment=paper_segnet_basic_camvid",
        {"global_accuracy": 0.828, "class_accuracy": 0.623, "miou": 0.477},
        f" in Table 1; 46.3{DOUBTFUL}",
        by_paper=True,
        scored=LAST,
    ),
    "paper_segnet_basic_camvid_table1": ZooRow(
        "camvid",
        "SegNet-Basic, Table 1",
        "experiment=segnet_basic_camvid_table1",
        table1.NETWORKS["segnet_basic"].published,
        by_paper=True,
    ),
    "own_segnet_basic_camvid": ZooRow(
        "camvid",
        "SegNet-Basic",
        "experiment=own_segnet_basic_camvid",
        table1.NETWORKS["segnet_basic"].published,
        " in Table 1",
        ships=True,
    ),
    "paper_enet_camvid": ZooRow(
        "camvid", "ENet", "experiment=paper_enet_camvid", ENET, by_paper=True
    ),
    "own_enet_camvid": ZooRow("camvid", "ENet", "experiment=own_enet_camvid", ENET, ships=True),
    "own_enet_camvid_long": ZooRow(
        "camvid", "ENet, long run", "experiment=own_enet_camvid_long", ENET
    ),
    "enet_camvid_finetuned": ZooRow(
        "camvid",
        "ENet",
        "experiment=own_enet_camvid_finetuned",
        pretraining="Cityscapes",
        init=AUTHORS_ENET,
    ),
    "own_deconvnet_camvid": ZooRow(
        "camvid",
        "DeconvNet",
        "experiment=own_deconvnet_camvid",
        {"miou": 0.598},
        " with 3,433 images",
        pretraining="ImageNet",
    ),
    "fcn_camvid": ZooRow("camvid", "FCN-8s", "experiment=own_fcn_camvid", pretraining="ImageNet"),
    "own_encoder_decoder_camvid": ZooRow(
        "camvid",
        "Encoder-decoder",
        "experiment=own_encoder_decoder_camvid",
        {"miou": 0.68},
        " for G-FRNet",
        pretraining="ImageNet",
    ),
    "segnet_table1": ZooRow(
        "table1",
        "Table 1 by a short recipe",
        f"experiment=own_table1_camvid models=[{','.join(table1.NETWORKS)}] seeds=[0,1,2]",
    ),
    "paper_segnet_table1": ZooRow(
        "table1",
        "Table 1 by its own recipe",
        f"experiment=segnet_basic_camvid_table1 models=[{','.join(table1.NETWORKS)}] seeds=[0]",
        by_paper=True,
    ),
    "decoders_camvid_segnet": ZooRow(
        "decoders",
        "SegNet on CamVid",
        f"experiment=own_segnet_camvid {SEGNET_DECODERS} seeds=[0,1,2]",
        pretraining="ImageNet",
    ),
    # Controls for that row's rate and start, which are choices and so are made on validation.
    "decoders_camvid_segnet_identity_start": ZooRow(
        "controls",
        "Trials of SegNet on CamVid",
        f"{SEGNET_TRIALS} learning_rates=[0.0001,0.00025,0.0006]",
        pretraining="ImageNet",
    ),
    "decoders_camvid_segnet_random_start": ZooRow(
        "controls",
        "Trials of SegNet on CamVid, with a random decoder",
        f"{SEGNET_TRIALS} model.init=paper learning_rates=[0.00025,0.0006]",
        pretraining="ImageNet",
    ),
    # The runs of `switch` in two of the comparisons, again in mixed precision.
    "bfloat16_camvid_segnet": ZooRow(
        "controls",
        "SegNet on CamVid in bfloat16",
        f"experiment=own_segnet_camvid {IN_BFLOAT16}",
        pretraining="ImageNet",
    ),
    "bfloat16_crackforest_enet": ZooRow(
        "controls",
        "ENet on CrackForest in bfloat16",
        f"{ENET_ON_CRACKS} optim.lr=0.01 {IN_BFLOAT16}",
        data="crackforest",
        score="mean_dice",
    ),
    "decoders_camvid_full": ZooRow(
        "decoders",
        "SegNet-Basic on CamVid at full size",
        f"experiment=own_decoders_camvid_full decoders=[{FIVE}] {SEARCH} search_steps=400",
    ),
    "decoders_camvid_resnet18": ZooRow(
        "decoders",
        "ResNet-18 on CamVid",
        "experiment=own_decoders_camvid_resnet18 decoders=[switch,zero,transpose,skip,switch_skip] "
        "seeds=[0,1,2]",
        pretraining="ImageNet",
    ),
    "decoders_crackforest": ZooRow(
        "decoders",
        "SegNet-Basic on CrackForest",
        f"experiment=own_decoders_small_set data=crackforest decoders=[{EIGHT}] {SEARCH} "
        "search_steps=200",
        data="crackforest",
        score="dice/crack",
    ),
    "decoders_drosophila_vnc": ZooRow(
        "decoders",
        "SegNet-Basic on the Drosophila sections",
        "experiment=own_decoders_small_set data=drosophila_vnc data.patches=true "
        f"decoders=[{EIGHT}] {SEARCH} search_steps=200",
        data="drosophila_vnc",
        score="mean_dice",
    ),
    "decoders_crackforest_enet": ZooRow(
        "decoders",
        "ENet on CrackForest",
        f"{ENET_ON_CRACKS} decoders=[switch,zero,dense_transpose] {SEARCH} search_steps=200",
        data="crackforest",
        score="dice/crack",
    ),
    **{
        f"swwae_pool{pool}": ZooRow(
            "what_where",
            f"{pool}x{pool}",
            f"experiment=swwae_mnist_reconstruction model.pool={pool} "
            "decoders=[switch,zero,nearest,transpose] seeds=[0,1,2]",
            data="mnist",
            score="mse",
        )
        for pool in (2, 4, 8, 16)
    },
    "swwae_labels": ZooRow(
        "labels",
        "MNIST with few labels",
        "experiment=swwae_mnist_semi",
        data="mnist",
        score="error_rate",
        scored=LAST,
        conditions={
            "100_what_where": "",
            "100_labels_alone": LABELS_ALONE,
            "100_no_intermediate_loss": "task.intermediate_weight=0",
            "100_nearest": "decoder=nearest",
            **{
                f"{labels}_{title}": f"{keys} task.labels={labels} trainer.max_steps=1500"
                for labels in (600, 1000, 3000)
                for title, keys in (("what_where", ""), ("labels_alone", MANY_LABELS_ALONE))
            },
        },
    ),
    **{
        f"cntk_maps{maps}_pool{pool}": ZooRow(
            "cntk",
            f"{maps} map{'s' * (maps > 1)}, pool {pool}",
            f"experiment=conv_autoencoder_mnist model.maps={maps} model.pool={pool}",
            {"rmse": rmse},
            data="mnist",
            score="rmse",
            by_paper=True,
        )
        for maps, pool, rmse in ((1, 4, 0.223), (3, 4, 0.196), (1, 2, 0.131))
    },
    "generator_coil20": ZooRow(
        "generator", "COIL-20", "model=generator data=coil20", data="coil20", score="mse"
    ),
    "generator_furniture": ZooRow(
        "generator",
        "Rendered chairs",
        "experiment=own_generator_furniture",
        data="furniture",
        score="mse",
    ),
    "decoders_furniture": ZooRow(
        "generator_decoders",
        "The generator on rendered chairs",
        "experiment=own_decoders_furniture decoders=[zero,nearest,transpose] seeds=[0,1,2]",
        data="furniture",
        score="mse",
    ),
}


def row_name(name: str) -> str:
    """The key in ROWS of a row that a user names."""
    ours = aliases("own_", (key for key, row in ROWS.items() if not row.by_paper))
    theirs = aliases("paper_", (key for key, row in ROWS.items() if row.by_paper))
    name = (theirs | ours).get(name, name)
    check_choice("row", name, ROWS)
    return name


def names_of(name: str) -> list[str]:
    """A row's name and its short form, which is what 0.1 named its files after."""
    return [name, *(short for short, full in aliases("own_").items() if full == name)]
