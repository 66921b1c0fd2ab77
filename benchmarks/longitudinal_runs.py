"""The longitudinal engine on one person's visits, with each result kept."""

import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.longitudinal_series import visit
from benchmarks.structures_runs import kept
from benchmarks.surface_change import regional_thickness
from brainprep.engines.native.longitudinal import measures
from brainprep.engines.native.longitudinal.person import make_template
from brainprep.engines.native.surface.mesh import Mesh
from featurestore.neuromorphometrics import REGIONS
from featurestore.structures import STRUCTURES


class Measured(NamedTuple):
    ml: pd.DataFrame  # a row for each visit: GM of the regions, and structures
    cortices: list[list[tuple[Mesh, measures.VisitCortex]]]  # by visit, then by side
    seconds: float  # of the processor

    @property
    def change(self) -> pd.Series:
        """From the first visit to the second, in per cent of their mean."""
        return 100 * self.ml.diff().iloc[1] / self.ml.mean()

    @property
    def thickening_mm(self) -> np.ndarray:
        first, second = (
            np.hstack([regional_thickness(one.maps) for _, one in both]) for both in self.cortices
        )
        return second - first


def measured(*names: str, surfaces: bool = False) -> Measured:
    def run() -> Measured:
        visits = [visit(name) for name in names]
        start = time.process_time()
        person = make_template(visits)
        vbm = measures.segment_template(person)
        found = [measures.visit_volumes(person, vbm, deformation) for deformation in person.deformations]
        halves = measures.template_surfaces(person, vbm) if surfaces else []
        cortices = [
            [(half.mesh, measures.visit_cortex(half, one)) for half in halves] for one in person.deformations
        ]
        rows = [[*one.regions_ml[: len(REGIONS)], *one.structures_ml] for one in found]
        columns = [part.name for part in (*REGIONS, *STRUCTURES)]
        return Measured(pd.DataFrame(rows, columns=columns), cortices, time.process_time() - start)

    return kept("+".join(names) + (".long-surfaces" if surfaces else ".long"), run)
