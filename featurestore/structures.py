"""The structures of the feature `structures`, with their ids in FreeSurfer and in Neuromorphometrics."""

from typing import NamedTuple


class Structure(NamedTuple):
    name: str  # its column
    label: int  # FreeSurfer's id, which the label image holds
    atlas_id: int | None  # in the Neuromorphometrics atlas

    @property
    def kind(self) -> str:
        """Its name without the side."""
        return self.name.removeprefix("left_").removeprefix("right_")


# Name, FreeSurfer's left and right ids, the atlas's left and right ids.
_PAIRED = (
    ("hippocampus", 17, 53, 48, 47),
    ("amygdala", 18, 54, 32, 31),
    ("thalamus", 10, 49, 60, 59),
    ("putamen", 12, 51, 58, 57),
    ("caudate", 11, 50, 37, 36),
    ("pallidum", 13, 52, 56, 55),
    ("accumbens", 26, 58, 30, 23),
    ("ventral_diencephalon", 28, 60, 62, 61),
    ("lateral_ventricle", 4, 43, 52, 51),
    ("inferior_lateral_ventricle", 5, 44, 50, 49),
    ("cerebellum_cortex", 8, 47, 39, 38),
    ("cerebellum_white_matter", 7, 46, 41, 40),
)

HYPOINTENSITIES = Structure("wm_hypointensities", 77, None)
STRUCTURES = (
    *(
        structure
        for name, left, right, atlas_left, atlas_right in _PAIRED
        for structure in (
            Structure(f"left_{name}", left, atlas_left),
            Structure(f"right_{name}", right, atlas_right),
        )
    ),
    Structure("third_ventricle", 14, 4),
    Structure("fourth_ventricle", 15, 11),
    Structure("brainstem", 16, 35),
    HYPOINTENSITIES,
)
