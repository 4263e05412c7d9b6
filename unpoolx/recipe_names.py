"""`paper_NAME` is the authors' recipe and `own_NAME` is ours, wherever a name is taken."""

from collections.abc import Iterable

# Each means paper_NAME after experiment=, and own_NAME as a row or as weights. Add none.
SHORT_FORMS = (
    "bayesian_segnet_camvid",
    "deconvnet_camvid",
    "enet_camvid",
    "segnet_basic_camvid",
    "segnet_camvid",
)


def aliases(prefix: str, names: Iterable[str] = ()) -> dict[str, str]:
    """The name that each short form stands for. `names` need no prefix, and may be given one."""
    optional = {prefix + name: name for name in names if not name.startswith(prefix)}
    return optional | {name: prefix + name for name in SHORT_FORMS}


def weights_name(name: str) -> str:
    return aliases("own_").get(name, name)
