import pickle

import numpy as np
import pytest
from torch.utils.data import DataLoader

from featurestore import Store, Writer
from featurestore.errors import UsageError
from tests.store.cohorts import scans_of


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_pair_each_scan_with_its_own_target(path, start):
    dataset = Store(path).dataset("small", "age")
    batches = list(DataLoader(dataset, 2, shuffle=True, num_workers=2, multiprocessing_context=start))
    pairs = sorted((float(x.min()), float(y)) for xs, ys in batches for x, y in zip(xs, ys, strict=True))
    assert pairs == [(n, 20 + n) for n in range(1, 7)]


def test_lists_give_dicts_and_classes_are_those_of_the_whole_store(path):
    dataset = Store(path).select("site == 'C'").dataset(["small", "pair"], ["age", "site"])
    x, y = pickle.loads(pickle.dumps(dataset))[0]
    assert (x["small"].shape, x["pair"].shape) == ((1, 4, 5, 6), (2,))
    assert y == {"age": 22, "site": 2}
    assert dataset.classes == {"site": ["A", "B", "C"]}


def test_a_transform_in_place_does_not_add_up(path):
    dataset = Store(path).dataset("pair", transform=lambda x: np.add(x, 1, out=x))
    assert dataset[0][1] == dataset[0][1] == 2.5


def test_missing_values_never_reach_training(path):
    with Writer(path) as writer:
        writer.drop("small", "sub-02")
        writer.set_scans(scans_of([3], age=None), complete=False)
    with pytest.raises(UsageError, match="no 'small', such as sub-02"):
        Store(path).dataset("small")
    store = Store(path, features=["small"])
    with pytest.raises(UsageError, match="no 'age', such as sub-03"):
        store.dataset("small", "age")
    assert len(store.select("`age`.notna()").dataset("small", "age")) == 4
