"""`brainprep atlas`: give a finished cohort the regions of one more atlas."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from joblib import cpu_count

from brainprep.atlases.reading import read_atlas
from brainprep.atlases.settings import AtlasSettings, feature_name
from brainprep.core.layout import Layout
from brainprep.core.lock import lock_output
from brainprep.exchange.derivatives import run_layout
from brainprep.settings import checked
from brainprep.steps.atlas_values import measure_from_folders
from featurestore import Store, Writer
from featurestore.derived import source_of
from featurestore.errors import UsageError, suggest
from featurestore.manifest import Location, locate
from featurestore.progress import Progress

MOST_THREADS = 8


class Added(NamedTuple):
    feature: str
    regions: int
    scans: int  # that have values
    failed: dict[str, str]  # by scan, why it has none
    notes: list[str]


def add_atlas(
    output: Location,
    atlas: Location | Sequence[Location],
    *,
    name: str | None = None,
    labels: Location | None = None,
    space: str | None = None,
    probabilistic: bool = False,
    replace: bool = False,
    progress: Progress = iter,
) -> Added:
    """Add the feature `NAME_roi` to a store. No scan is processed again, and later scans get it too.

    Parameters
    ----------
    output
        An OUTPUT or, for a volume, any store that has `vbm`.
    atlas
        The name of a cached atlas; a label or probabilistic image; or one or both of a pair of `.annot`
        or `label.gii` files.
    name
        By default, the file's stem.
    labels
        A table of the regions' numbers and names. By default, one beside the image with its stem.
    space
        "MNI152NLin2009cAsym" or "MNI152NLin6Asym". By default, the file's name or grid tells.
    probabilistic
        A 3D image is the probability of one region.
    replace
        It may replace another atlas of the same name.
    progress
        Wraps the loop over scans, as `tqdm` does.

    Examples
    --------
    >>> added = add_atlas("OUTPUT", "schaefer100")
    >>> added.feature, added.regions
    ('schaefer100_roi', 100)
    """
    given = {"atlas": atlas, "name": name, "labels": labels, "space": space, "probabilistic": probabilistic}
    settings = checked(AtlasSettings, given)
    template = _require_source(Store(output, include="all"), settings)
    found = read_atlas(settings, template)
    feature = found.feature.name
    with _updating(output) as writer:
        held, recipe = writer.features.get(feature), writer.recipe(feature) or {}
        found.require_room(held, recipe, replace=replace, flag="--replace")
        found.define_in(writer)
        threads = min(cpu_count(), MOST_THREADS)
        failed = measure_from_folders(writer, Layout.of_store(writer.path), progress, threads, only=feature)
        if not (count := len(writer.stored(feature))):
            raise UsageError("No scan could be measured.", next(iter(failed.values()), ""))
    return Added(feature, len(found.feature.regions), count, failed, found.notes)


def remove_atlas(output: Location, name: str) -> str:
    """Delete the feature of an added atlas, and return its name."""
    feature = feature_name(name)
    with _updating(output) as writer:
        added = [one for one in writer.features if source_of(writer.recipe(one) or {})]
        if feature not in added:
            raise UsageError(f"'{feature}' is not an added atlas.", suggest(feature, added) if added else "")
        writer.remove_feature(feature)
    return feature


def _require_source(store: Store, settings: AtlasSettings) -> str | None:
    """Returns the template of the feature that the atlas is measured from."""
    source, needed = settings.source, settings.stream
    if settings.is_surface:
        run_layout(store, "the regions of a surface atlas")
    if source not in store.features or not store.has(source).any():
        raise UsageError(
            f"No scan has '{source}', which this atlas needs.", f"Run the {needed} stream first."
        )
    return store.recipe(source).get("template")


@contextmanager
def _updating(output: Location) -> Iterator[Writer]:
    store: Path = locate(output)
    with ExitStack() as stack:
        if (layout := Layout.of_store(store)).private.exists():
            stack.callback(lock_output(layout).release)
        yield stack.enter_context(Writer(store))
