"""Person and visit of each path, from the structure of the whole tree and the ids of a participants table.

The person is the last name in a path that is not a visit, a series or a generic word. Whether `V1` is a
visit, or `anat_1` a series, shows in how such names repeat across the tree.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from brainprep.cohort import names, parts
from brainprep.cohort.dates import COMPACT_DATE
from brainprep.cohort.parts import Part, is_group, is_id

# A folder with more entries than this is a site or a group, not a person.
_MOST_VISITS = 12
_MOST_VISITS_WITHOUT_ID = 4
_PLAIN_VISIT = re.compile(r"[a-z]+|(?:v|mri?|t|scan|exam|run|rep)\d", re.IGNORECASE)
_PLAIN_ID = re.compile(r"[a-z]{0,4}\d{2,}", re.IGNORECASE)
_AFTER_ID = re.compile(r"(.*?\d\d[^\W_]*)([-_ .]+)(.+)")
_SHORT_ENDING = re.compile(r"(.+?)([-_ .]+)(\d{1,2}|[a-z])", re.IGNORECASE)
_LETTER_ENDING = re.compile(r"(.*\d\d)()([a-d])", re.IGNORECASE)


@dataclass(slots=True)
class Route:
    """One path, and what is known so far of its parts."""

    parts: list[Part]
    person: int | None = None  # the position of the part that names the person
    series: set[int] = field(default_factory=set)  # names below the person's that are not a person's
    is_settled: bool = False  # by a `sub-` label, a public cohort's id or the participants table
    is_listed: bool = False  # in the participants table
    ambiguity: list[str] = field(default_factory=list)  # each possible reading, with its layout

    def names(self) -> list[int]:
        return [i for i, part in enumerate(self.parts) if part.head and i not in self.series]

    def above(self, position: int) -> tuple[str, ...]:
        """The names before a position."""
        return tuple(part.head for part in self.parts[:position] if part.head)

    @property
    def label(self) -> str:
        return "" if self.person is None else person_label(self.parts[self.person].head)


def person_label(text: str) -> str:
    return names.typed_entities(text)["sub"]


def infer(paths: Sequence[Sequence[str]], listed: Collection[str] = ()) -> list[Route]:
    """`listed` are the labels of a participants table's people."""
    routes = [Route([parts.read_part(text) for text in path]) for path in paths]
    _undo_false_dates(routes)
    _settle_visits_in_names(routes)
    _settle_visit_folders(routes)
    _find_series(routes)
    for route in routes:
        _choose_person(route)
    _settle_visits_above_people(routes)
    _flag_people_in_two_places(routes)
    _flag_nested_people(routes)
    _flag_ambiguous_endings(routes)
    if listed:
        _follow_table(routes, listed)
    return routes


def _each_part(routes: list[Route]) -> Iterator[tuple[Route, int, Part]]:
    return ((route, i, part) for route in routes for i, part in enumerate(route.parts))


def _undo_false_dates(routes: list[Route]) -> None:
    """Ids of eight digits may look like dates. They are ids if some of them cannot be dates."""
    numbers = (re.findall(r"(?<!\d)(?:19|20)\d{6}(?!\d)", part.text) for _, _, part in _each_part(routes))
    if all(re.fullmatch(COMPACT_DATE, number) for found in numbers for number in found):
        return
    for route, i, part in _each_part(routes):
        if part.is_date and re.fullmatch(r"\d{8}", part.visit) and not any(map(is_id, route.above(i))):
            route.parts[i] = parts.uncut(part)


def _may_be_visits(person: str, visits: Collection[str], *, several_people: bool) -> bool:
    if is_group(person):
        return False
    if is_id(person):
        return len(visits) <= (_MOST_VISITS if several_people else _MOST_VISITS_WITHOUT_ID)
    return len(visits) <= _MOST_VISITS_WITHOUT_ID and all(map(_PLAIN_VISIT.fullmatch, filter(None, visits)))


def _settle_visits_in_names(routes: list[Route]) -> None:
    """`P01_V1` is cut in two if somebody in the tree then has two visits."""
    visits: dict[str, set[str]] = defaultdict(set)
    for _, _, part in _each_part(routes):
        visits[part.head].add("" if part.is_sure else part.visit)
    heads = {head for head, found in visits.items() if head and any(found)}
    people = {head for head in heads if _may_be_visits(head, visits[head], several_people=len(heads) > 1)}
    if all(len(visits[head]) == 1 for head in people):
        people = set()
    for route, i, part in _each_part(routes):
        if part.head and part.visit and not part.is_sure and part.head not in people:
            route.parts[i] = parts.uncut(part)


def _settle_visit_folders(routes: list[Route]) -> None:
    """`V1` is a visit below a person who has little else, and otherwise a name."""
    entries: dict[tuple[str, ...], set[Part]] = defaultdict(set)
    for route, i, part in _each_part(routes):
        if (part.head or part.visit) and not any(p.visit and not p.head for p in route.parts[i - 1 : i]):
            entries[route.above(i)].add(part)
    holders = [above for above, found in entries.items() if above and any(map(_is_bare_visit, found))]
    people = {
        above
        for above in holders
        if (is_id(above[-1]) or all(not part.head for part in entries[above]))
        and _may_be_visits(
            above[-1], {p.visit for p in entries[above] if _is_bare_visit(p)}, several_people=len(holders) > 1
        )
    }
    for route in routes:
        has_cohort_id = any(part.cohort_id for part in route.parts)
        for i, part in enumerate(route.parts):
            if _is_bare_visit(part) and not has_cohort_id and route.above(i) not in people:
                route.parts[i] = parts.uncut(part)


def _is_bare_visit(part: Part) -> bool:
    return bool(part.visit) and not (part.head or part.is_sure)


class _Names:
    """Where each name stands in the tree. A folder is given by the names that lead to it."""

    def __init__(self, routes: list[Route]) -> None:
        self.entries: dict[tuple[str, ...], set[str]] = defaultdict(set)
        holders: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for route in routes:
            for i in route.names():
                self.entries[route.above(i)].add(route.parts[i].head)
                holders[route.parts[i].head].add(route.above(i))
        self.repeated = {name for name, found in holders.items() if len(found) > 1}
        self.only_entries = {
            n for n in self.repeated if all(len(self.entries[above]) == 1 for above in holders[n])
        }
        self.with_repeated = {above for above, found in self.entries.items() if found & self.repeated}
        self.with_t1 = {r.above(len(r.parts)) for r in routes if parts.has_t1_word(r.parts[-1].text)}
        self.id_counts = {above: sum(map(is_id, found)) for above, found in self.entries.items()}
        self.has_several_ids = sum(bool(above) and is_id(above[-1]) for above in self.entries) > 1


def _find_series(routes: list[Route]) -> None:
    """Names below a person's that stand for a series or a file: `anat_1`, or `P01_fast` below `P01`."""
    tree = _Names(routes)
    for route in routes:
        person, *others = route.names() or [0]
        for i in others:
            if _is_series(route, person, i, tree):
                route.series.add(i)
            else:
                person = i


def _is_series(route: Route, person: int, position: int, tree: _Names) -> bool:
    name, part, folder = route.parts[person].head, route.parts[position], route.above(person + 1)
    between, repeats = route.parts[person + 1 : position + 1], part.head in tree.repeated
    rest = re.sub(re.escape(name) + r"(?![^\W_])", "", part.head, flags=re.IGNORECASE)
    is_numbered_series = parts.is_series(part.text) and parts.is_generic(re.sub(r"(?<![tT])\d", "", rest))
    if not is_id(name) or tree.id_counts.get(folder, 0) > (_MOST_VISITS if tree.has_several_ids else 3):
        # The name above may be a site's, so little but a folder such as `anat_1` is safe.
        if is_group(name) or is_id(part.head) or part.head[0].isdigit() or not parts.is_series(part.text):
            return False
        if is_numbered_series and position < len(route.parts) - 1:
            return repeats or any(other.visit for other in between)
        return part.head in tree.only_entries
    if tree.has_several_ids and any(other.is_date for other in between):
        return True
    if re.search(r"\d{3}", rest):  # another id
        return False
    if rest != part.head or is_numbered_series:
        return True
    # `T1_fast` is a series only if the tree makes that likely, since `T1_alice` is not.
    is_likely = repeats or (tree.has_several_ids and len(tree.entries[folder]) <= _MOST_VISITS)
    if is_likely and (parts.is_series(part.text) or (parts.has_t1_word(part.text) and not is_id(rest))):
        return True
    is_word = not is_id(part.head) and not part.head.isdigit()
    return is_word and (folder in tree.with_repeated or folder in tree.with_t1)


def _choose_person(route: Route) -> None:
    labelled = [i for i, part in enumerate(route.parts) if part.text.lower().startswith("sub-") and part.head]
    known = [i for i, part in enumerate(route.parts) if part.cohort_id]
    found = labelled or known or route.names()
    route.is_settled = bool(known)
    route.person = found[-1] if found else None
    if route.person is None or is_group(route.parts[route.person].head):
        # In siteA/20110512/T1.nii, the date is all that tells the person.
        dates = [i for i, part in enumerate(route.parts) if part.is_date and i > (route.person or -1)]
        if dates and not route.parts[dates[-1]].head:
            route.person = dates[-1]
            route.parts[dates[-1]] = parts.uncut(route.parts[dates[-1]])


def _places(routes: list[Route]) -> dict[str, dict[tuple[str, ...], Route]]:
    """For each person, the different folders that they lie in, each with one of its paths."""
    places: dict[str, dict[tuple[str, ...], Route]] = defaultdict(dict)
    for route in routes:
        if route.person is not None and not route.is_settled:
            above = [name for name in route.above(route.person) if person_label(name) != route.label]
            places[route.label.lower()].setdefault(tuple(above), route)
    return places


def _settle_visits_above_people(routes: list[Route]) -> None:
    """`pre` and `post` are visits in pre/P01.nii and post/P01.nii, if they tell apart all such pairs."""
    repeated = [set(found) for found in _places(routes).values() if len(found) > 1]
    differing = {name for found in repeated for above in found for name in above}
    differing -= {name for name in differing if all(name in above for found in repeated for above in found)}
    if len(repeated) < 2 and any(map(is_id, differing)):
        return
    if all(_is_bare_visit(parts.read_part(name)) for name in differing):
        for route, i, part in _each_part(routes):
            if part.head in differing and i < (route.person or 0):
                route.parts[i] = parts.read_part(part.head)


def layout_of(route: Route, fields: dict[int, str]) -> str:
    """A --layout for paths like this one, with these fields at these positions."""
    visits = {i: "{session}" for i, part in enumerate(route.parts) if part.visit and not part.head}
    fields = fields if "{session}" in "".join(fields.values()) else dict(list(visits.items())[:1]) | fields
    pattern = [fields.get(i, "*") for i in range(max(fields) + 1)]
    return "/".join([*pattern, "*"][: len(route.parts)])


def _offer(route: Route, outer: int, inner: int, *, visits_outside: bool = False) -> list[str]:
    first, second = route.parts[outer].text, route.parts[inner].text
    readings = {
        f"'{first}' is a site or group and '{second}' a person": {outer: "{site}", inner: "{participant}"},
        f"'{first}' is a person and '{second}' a visit": {outer: "{participant}", inner: "{session}"},
    }
    if visits_outside:
        readings[f"'{first}' is a visit and '{second}' a person"] = {
            outer: "{session}",
            inner: "{participant}",
        }
    return [f'--layout "{layout_of(route, fields)}" if {text}' for text, fields in readings.items()]


def _flag_people_in_two_places(routes: list[Route]) -> None:
    """A/01 and B/01 may be two people of two sites, or the first visits of two people."""
    ambiguities = {}
    for label, found in _places(routes).items():
        if len(found) > 1:
            route = found[max(found, key=len)]
            person, other = route.person or 0, min(found, key=lambda above: (found[above] is route, above))
            outer = next((i for i in route.names() if route.parts[i].head not in other), 0)
            ambiguities[label] = _offer(route, min(outer, person - 1), person, visits_outside=True)
    for route in routes:
        route.ambiguity = ambiguities.get(route.label.lower(), [])


def _flag_nested_people(routes: list[Route]) -> None:
    """P01/8831 and P01/9120 may be two people, or two visits of P01 under their accession numbers."""
    inside: dict[tuple[str, ...], dict[str, list[Route]]] = defaultdict(lambda: defaultdict(list))
    for route in routes:
        if route.person and not route.is_settled and not route.parts[route.person].text.startswith("sub-"):
            inside[route.above(route.person)][route.label].append(route)
    if not all(above and is_id(above[-1]) and len(found) <= _MOST_VISITS for above, found in inside.items()):
        return
    if len(inside) == 1:  # One folder around all is more often the cohort's.
        ((above, found),) = inside.items()
        if (
            not _PLAIN_ID.fullmatch(above[-1])
            or len(found) > _MOST_VISITS_WITHOUT_ID
            or any(map(is_id, found))
        ):
            return
    for found in inside.values():
        for route in (route for same in found.values() for route in same if len(found) > 1):
            person = route.person or 0
            route.ambiguity = _offer(route, max(i for i in range(person) if route.parts[i].head), person)


def _flag_ambiguous_endings(routes: list[Route]) -> None:
    """P01_1 and P01_2, or P01_drug and P01_placebo, may be two visits, or two people of a family or site."""
    endings: dict[str, dict[str, list[Route]]] = defaultdict(lambda: defaultdict(list))
    for route in routes:
        if route.person is not None and not route.is_settled:
            start, _, ending = _cut_ending(route.parts[route.person].head)
            endings[start][ending].append(route)
    starts = {start: found for start, found in endings.items() if len(found) > 1 and not is_group(start)}
    sizes = [len(found) for found in starts.values()]
    if 3 * sum(size for size in sizes if size > _MOST_VISITS) > sum(sizes):  # these are sites
        return
    are_few = all(size <= _MOST_VISITS_WITHOUT_ID for size in sizes)
    most_have_endings = 2 * sum("" in found for found in endings.values()) < len(endings)
    for start, found in starts.items():
        ambiguous = [route for ending, same in found.items() for route in same if ending]
        if is_id(start) and any(re.search(r"\d{3}", ending) and is_id(ending) for ending in found):
            is_possible = len(endings) > 1 and most_have_endings  # and not Leiden_2180_sub01553
        elif is_id(start):
            is_possible = len(endings) > 1 or are_few
        else:
            is_possible = are_few and (
                len(starts) > 2 or start in ambiguous[0].above(ambiguous[0].person or 0)
            )
        for route in ambiguous if is_possible else ():
            route.ambiguity = route.ambiguity or _offer_cut(route)


def _cut_ending(head: str) -> tuple[str, str, str]:
    """What follows the first id in a name, or else a closing number or letter, with what stands before it."""
    found = _AFTER_ID.fullmatch(head) or _SHORT_ENDING.fullmatch(head) or _LETTER_ENDING.fullmatch(head)
    return (found[1], found[2], found[3]) if found else (head, "", "")


def _offer_cut(route: Route) -> list[str]:
    position = route.person or 0
    part = route.parts[position]
    start, separator, ending = _cut_ending(part.head)
    cut = part.text.replace(part.head, f"{{participant}}{separator}{{session}}", 1)
    if separator and (separator in ending or part.visit):  # the first field would take too much
        cut = separator.join(["{participant}"] * (start.count(separator) + 1) + ["{session}*"])
    whole, cut = (layout_of(route, {position: text}) for text in ("{participant}", cut))
    return [
        f"--layout \"{whole}\" if '{part.head}' is a person",
        f"--layout \"{cut}\" if '{start}' is a person and '{ending}' a visit",
    ]


def _follow_table(routes: list[Route], listed: Collection[str]) -> None:
    """Take the part of the paths, or the first words of one, that holds most of the table's ids."""

    def fit(labels: Collection[str]) -> tuple[int, int]:
        pairs = names.match_labels(labels, listed)
        return len(pairs), sum(ours == theirs for ours, theirs in pairs.items())

    open_routes = [route for route in routes if route.person is not None and not route.is_settled]
    present = fit({route.label for route in open_routes})
    # A table with a row for each scan, such as P01_V1, does not make a person of each.
    whole = fit({person_label(route.parts[route.person or 0].text) for route in open_routes})
    options: dict[tuple[int, int], list[str]] = defaultdict(lambda: [""] * len(open_routes))
    for number, route in enumerate(open_routes):
        for position, part in enumerate(route.parts):
            for length, word in enumerate(re.finditer(r"[^\W_]+", part.head), 1):
                options[position, length][number] = part.head[: word.end()]
                if word.end() == len(part.head):
                    options[position, 0][number] = part.head
    labels = {option: [head and person_label(head) for head in heads] for option, heads in options.items()}
    fits = {option: fit(set(found) - {""}) for option, found in labels.items()}
    best = max(fits, key=fits.__getitem__, default=None)
    if best is None or fits[best] < max(present, whole):
        return
    matched = names.match_labels(set(labels[best]) - {""}, listed)
    is_tied = any(
        fits[other] == fits[best] and other[0] != best[0] and labels[other] != labels[best] for other in fits
    )
    if is_tied or 2 * sum(label in matched for label in labels[best]) <= len(open_routes):
        return
    for route, head, label in zip(open_routes, options[best], labels[best], strict=True):
        if label and label != route.label and fits[best] > max(present, whole):
            _move_person(route, best[0], head)
        # The table does not say whether a person in two places is one person, or whether P01_1 is a visit.
        route.is_listed = label == route.label and label in matched
    places = _places(routes)
    for route in open_routes:
        if route.is_settled or (route.is_listed and len(places[route.label.lower()]) == 1):
            route.ambiguity = []


def _move_person(route: Route, position: int, head: str) -> None:
    part = route.parts[position]
    rest = part.head[len(head) :].strip("-_. ")
    is_visit = bool(rest) and not part.visit and not parts.is_series(rest)
    route.parts[position] = part._replace(head=head, visit=rest if is_visit else part.visit)
    route.person, route.is_settled = position, True
    route.series |= {i for i in route.names() if i > position}
