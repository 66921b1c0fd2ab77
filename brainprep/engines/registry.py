"""Each engine's stages. A stream exists once an engine has registered a stage for it."""

from brainprep.core.contract import Stage
from brainprep.engines.imported import stages as imported
from brainprep.engines.native import stages as native
from brainprep.engines.native.longitudinal import stages as native_longitudinal
from brainprep.engines.reference import stages as reference
from featurestore.errors import UsageError, suggest

NATIVE, REFERENCE, IMPORTED, IMPORTED_XHEMI = "native", "reference", "imported", "imported+xhemi"
STAGES: dict[str, dict[str, Stage]] = {}  # by engine, then by stream
STREAMS: list[str] = []  # in running order


def register(engine: str, *stages: Stage) -> None:
    """Let an engine offer these streams. Register a stream after those that it needs.

    Parameters
    ----------
    engine : the name that `--engine` takes.
    stages : one for each stream.

    Examples
    --------
    >>> register("native", midline.STAGE)  # doctest: +SKIP
    """
    offered = STAGES.setdefault(engine, {})
    for stage in stages:
        if missing := [need for need in stage.needs if need not in offered]:
            raise ValueError(f"The {stage.stream} stream needs {missing[0]}, which {engine} does not offer.")
        offered[stage.stream] = stage
        if stage.stream not in STREAMS:
            STREAMS.append(stage.stream)


def stage_of(engine: str, stream: str) -> Stage:
    return STAGES[engine][stream]


def stages_for(stream: str) -> dict[str, Stage]:
    """By engine, the stages that offer this stream."""
    return {engine: stages[stream] for engine, stages in STAGES.items() if stream in stages}


def stream_features() -> set[str]:
    """The names of the features that streams give. Others, such as embeddings, only share a stream's QC."""
    return {name for stages in STAGES.values() for stage in stages.values() for name in stage.feature_names}


def default_streams() -> tuple[str, ...]:
    return tuple(stream for stream in STREAMS if any(stage.default for stage in stages_for(stream).values()))


def person_streams() -> list[str]:
    """The longitudinal ones."""
    return [name for name in STREAMS if any(stage.job == "person" for stage in stages_for(name).values())]


def stream_named(name: str) -> str:
    """A stream's own name, from the one that a user typed."""
    plain = name.strip().lower().replace("-", "")
    if plain not in STREAMS:
        raise UsageError(f"'{plain}' is not a stream.", suggest(plain, STREAMS))
    return plain


register(NATIVE, *native.STAGES, *native_longitudinal.STAGES)
register(REFERENCE, *reference.STAGES, reference.LONG_STAGE)
register(IMPORTED, *imported.STAGES)
register(IMPORTED_XHEMI, imported.XHEMI_STAGE)
