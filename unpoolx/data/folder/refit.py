"""Fits a stored run's classes to masks that may be saved in another way."""

from unpoolx.data.folder import check
from unpoolx.data.folder.keys import Keys
from unpoolx.data.folder.pairing import Pair
from unpoolx.data.folder.report import some
from unpoolx.data.folder.scan import Sample
from unpoolx.data.folder.spec import BLACK, REST, Spec, is_value
from unpoolx.data.folder.suggest import Suggester


class Refitter(Suggester):
    def read_again(self, pairs: list[Pair]) -> list[Sample]:
        """Scan the pairs, and check them against the stored classes."""
        self.how.alpha = self.keys.encoding == "alpha"  # these masks may be saved otherwise
        samples = self._scan(pairs, None, try_alpha=True)
        self._stored_classes()
        hint = f"The checkpoint knows only the classes {some(self.spec.names, 8)}."
        check.check_values(self.spec, samples, hint, self.report)
        return samples

    def _stored_classes(self) -> None:
        """Those of a run. The table, if any, is another than the one that they were made from."""
        spec, lookup, count = self.spec, self.spec.lookup(), len(self.spec.classes)
        if self.how.format != "raster":
            self._match_labels()
        elif self.table:
            self._match_table()
        else:
            value_of = {index: key for key, index in lookup.items() if isinstance(key, int)}
            seen = self._read({key: value_of.get(k, -1) for key, k in lookup.items()}, count)
            if count == 2 and REST not in lookup and self.binary:
                spec.classes[0].values, spec.classes[1].values, spec.ignore = [0, BLACK], [REST], []
            elif count == 2 and REST not in lookup:
                seen -= self._strays({*lookup}, {*spec.ignore}, count)
            self._extend(seen)
        self._ignore_more()

    def _match_table(self) -> None:
        """Read the masks by their own table, and give its classes the ids of their namesakes."""
        local, self.how.encoding = Spec(masks=self.how), {}
        keys = Keys(ignore=[*self.ignored] or None, encoding=self.keys.encoding)
        Suggester(local, self.table, keys, self.report, self.samples)._new_classes()
        indices = [self._index_named(name) for name in local.names]
        names = [key for key in self.spec.ignore if not is_value(key) and key not in local.ignore]
        self.spec.ignore = local.ignore + names
        for each in self.spec.classes:
            each.values = []
        for each, index in zip(local.classes, indices, strict=True):
            for key in each.values if index is not None else ():
                self.spec.assign(key, index or 0)
        self.report.note(f"{self.origin} is not the run's table: classes are matched by name.")
