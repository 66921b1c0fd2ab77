"""Whether the name that a scanner gives a series is that of a T1-weighted structural scan."""

import re

# A weighting is a word of its own, or follows a plane or one of Philips's prefixes: SagT1, sT1W, 3DT2.
_BEFORE = r"(?:(?<![a-z])|(?<=ax)|(?<=sag)|(?<=cor)|(?<=tra)|(?<=wip)|(?<=3d)|(?<=(?<![a-z])[secv]))"
_T1 = re.compile(rf"{_BEFORE}t1(?:3d|(?!\d))|mp.?2?.?rage|mempr|bravo|(?<![a-z])mdeft", re.IGNORECASE)
# These sequences are usually T1-weighted, and serve other contrasts too.
_GRADIENT_ECHO = re.compile(r"spgr|tfe|tfl3d", re.IGNORECASE)
# Beside a plain T1, these name the study or the scan's purpose: PD_MPRAGE, T1_for_ASL.
_OTHER_USE = re.compile(
    r"(?<![a-z])(?:pdw?|swi|swan|dwi|dti|p?c?asl|dir|bold|epi|ref)(?![a-z])", re.IGNORECASE
)
_OTHER = re.compile(
    "|".join(
        [
            rf"{_BEFORE}t2(?:3d|(?!\d))",
            r"scout|locali[sz]er|survey|setter|calib|(?<![a-z])(?:loc|smartbrain)(?![a-z])",
            r"inv.?[12](?!\d)|t1.?(?:map|rho|images)|(?<![a-z])b[01](?:.?map|[^\w]|_(?!corr)|$)|field.?map",
            r"(?<![a-z])s?b.?[tf]fe|balanced|trufi|fiesta|ciss",  # balanced sequences weigh T2 over T1
            r"(?<![a-z])(?:tof|mr[av]|dce|dsc|mip)(?![a-z])",
            r"angio|perf|cine(?![a-z])|fgatir|flaws|wmn|(?:^|[^a-z]|[ctl])spine",
        ]
    ),
    re.IGNORECASE,
)


def names_t1(description: str) -> bool:
    """`t1_mpr_ns_sag_pat2_iso` and `sT1W_3D_TFE` do; `B-TFE` and `t1_scout` do not."""
    return bool(_T1.search(description) or _GRADIENT_ECHO.search(description)) and not names_other(
        description
    )


def names_other(description: str) -> bool:
    """Whether it names another contrast, a map, a localiser or another part of the body."""
    return bool(
        _OTHER.search(description) or (_OTHER_USE.search(description) and not _T1.search(description))
    )
