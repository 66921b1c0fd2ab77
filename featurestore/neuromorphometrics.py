"""OpenBHB's 142 Neuromorphometrics regions, and their ids in today's atlas (4 to 207)."""

from typing import NamedTuple

# Name, left id, right id. Today's atlas gives a midline structure one id for both sides.
_DEEP = (
    ("3thVen", 4, 4), ("4thVen", 11, 11), ("Acc", 30, 23), ("Amy", 32, 31), ("Bst", 35, 35),
    ("Cau", 37, 36), ("ExtCbe", 39, 38), ("CbeWM", 41, 40), ("CbrWM", 45, 44), ("CSF", 46, 46),
    ("Hip", 48, 47), ("InfLatVen", 50, 49), ("LatVen", 52, 51), ("Pal", 56, 55), ("Put", 58, 57),
    ("ThaPro", 60, 59), ("VenVen", 62, 61), ("OC", 69, 69), ("CbeLoCbe1-5", 71, 71),
    ("CbeLoCbe6-7", 72, 72), ("CbeLoCbe8-10", 73, 73), ("BasCbr+FobBr", 75, 76),
)  # fmt: skip

# Cortical regions follow ids 100 to 207 in order; the even id of a pair is the right side.
_CORTICAL_NAMES = (
    "AntCinGy", "AntIns", "AntOrbGy", "AngGy", "Cal+Cbr", "CenOpe", "Cun", "Ent", "FroOpe", "FroPo",
    "FusGy", "RecGy", "InfOccGy", "InfTemGy", "LinGy", "LatOrbGy", "MidCinGy", "MedFroCbr", "MidFroGy",
    "MidOccGy", "MedOrbGy", "MedPoCGy", "MedPrcGy", "SupMedFroGy", "MidTemGy", "OccPo", "OccFusGy",
    "InfFroGy", "InfFroOrbGy", "PosCinGy", "PCu", "ParHipGy", "PosIns", "ParOpe", "PoCGy", "PosOrbGy",
    "Pla", "PrcGy", "Tem", "SCA", "SupFroGy", "Cbr+Mot", "SupMarGy", "SupOccGy", "SupParLo", "SupTemGy",
    "TemPo", "InfFroAngGy", "TemTraGy",
)  # fmt: skip
FIRST_CORTICAL_ID = 100
_RIGHT_CORTICAL_IDS = [i for i in range(FIRST_CORTICAL_ID, 208, 2) if i not in (110, 126, 130, 158, 188)]
_CORTICAL = tuple((name, i + 1, i) for name, i in zip(_CORTICAL_NAMES, _RIGHT_CORTICAL_IDS, strict=True))


class Region(NamedTuple):
    """One side of one structure. A `midline` region is the half of `atlas_id` on its side of x = 0."""

    name: str
    atlas_id: int
    left: bool
    midline: bool


REGIONS = tuple(
    Region(side + name, atlas_id, side == "l", left_id == right_id)
    for name, left_id, right_id in _DEEP + _CORTICAL
    for side, atlas_id in (("l", left_id), ("r", right_id))
)

# The 136 regions of CAT12 from 12.8, by rising id: midline structures whole, and two vessels.
_WHOLE = {region.atlas_id: region.name[1:] if region.midline else region.name for region in REGIONS}
WHOLE_REGIONS = dict(sorted((_WHOLE | {63: "rVessel", 64: "lVessel"}).items()))


def atlas_ids(*structures: str) -> list[int]:
    """Both sides' ids of the named structures: `atlas_ids("Hip")` is `[47, 48]`."""
    return sorted({region.atlas_id for region in REGIONS if region.name[1:] in structures})
