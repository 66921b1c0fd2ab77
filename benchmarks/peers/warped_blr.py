"""PCNtoolkit's warped BLR on data.csv, with a spline of age and batch effects, and no plots or metrics."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from pcntoolkit import BLR, BsplineBasisFunction, NormativeModel, NormData
from pcntoolkit.util.output import Output

Output.set_show_messages(False)
table = pd.read_csv("data.csv")
regions = list(table.filter(like="region"))
train, test = (
    NormData.from_dataframe(
        name, rows, covariates=["age"], batch_effects=["sex", "site"], response_vars=regions
    )
    for name, rows in (("train", table[~table["is_test"]]), ("test", table[table["is_test"]]))
)
regression = BLR(
    basis_function_mean=BsplineBasisFunction(degree=3, nknots=5),
    fixed_effect=True,
    heteroskedastic=True,
    warp_name="WarpSinhArcsinh",
    warp_reparam=True,
)
model = NormativeModel(
    regression, savemodel=False, evaluate_model=False, saveresults=False, saveplots=False, save_dir="."
)
model.predict = lambda data: data  # `fit` would also compute centiles of the training rows

start = time.perf_counter()
model.fit(train)
model.compute_zscores(test)
Path("seconds").write_text(str(time.perf_counter() - start))
np.save("z.npy", test["Z"].to_numpy())
