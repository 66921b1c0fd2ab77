import pytest

from brainprep.cohort.demographics import is_age_column, parse_age, parse_sex
from brainprep.cohort.participants import read_participants
from featurestore.errors import UsageError


@pytest.fixture
def read(tree):
    """The rows as lists, with None where a value is missing, and all that was reported."""

    def rows(text, sidecar=None):
        problems = []
        root = tree(content={"p.csv": text} | ({"p.json": sidecar} if sidecar else {}))
        table = read_participants(root / "p.csv", problems.append).astype(object)
        return table.where(table.notna(), None).to_numpy().tolist(), "\n".join(map(str, problems))

    return rows


@pytest.mark.parametrize(
    "text",
    [
        "participant_id\tage\tsex\tsite\nsub-01\t34.5\tM\tGuys\nsub-02\tn/a\tF\tGuys\n",
        "\ufeffStudy;;;\n\nSubject ID;Gender;Age (years);Centre\n01;male;34,5;Guys\n;;;\n02;FEMALE;;GUYS\n",
        "ID,Sex (M/F),age_at_scan,SITE_ID\nSUB-01,m,34.5 y,Guys\nsub_02,Woman,NA,guys\nsub_02,f,NA,guys\n",
    ],
)
def test_untidy_tables_equal_the_clean_one(read, text):
    assert read(text) == (
        [["sub-01", None, 34.5, "male", "Guys"], ["sub-02", None, None, "female", "Guys"]],
        "",
    )


@pytest.mark.parametrize(
    ("text", "years"),
    [
        ("20-25", 22.5),
        ("20 to 25 years", 22.5),
        ("89+", 89),
        (">89", 89),
        ("051Y", 51),
        ("18 months", 1.5),
        ("7,125", 7.125),
    ],
)
def test_ages(text, years):
    assert parse_age(text).years == years


@pytest.mark.parametrize("text", ["-999", "999", "1984", "adult", "2020-10-15", "25-20", "<5", "inf"])
def test_what_is_no_age_is_missing_and_reported(read, text):
    rows, said = read(f"id,age\n1,{text}\n")
    assert rows[0][2] is None
    assert f"sub-1: The age '{text}' cannot be read" in said


@pytest.mark.parametrize("name", ["AgeGroup", "age_op", "age (onset)", "average", "age_ses-1"])
def test_other_columns_are_not_taken_for_age(name):
    assert not is_age_column(name)


@pytest.mark.parametrize(("column", "sidecar"), [("age_months", None), ("Age", {"age": {"Units": "months"}})])
def test_ages_in_months(read, column, sidecar):
    assert read(f"id,{column}\n1,30\n", sidecar)[0][0][2] == 2.5


def test_numeric_sex_codes_come_from_the_sidecar_and_are_never_guessed(read):
    text = "id,sex\n1,1\n2,2.0\n"
    rows, said = read(text)
    assert [row[3] for row in rows] == [None, None]
    assert "not guessed" in said and "p.json" in said
    rows, said = read(text, {"sex": {"Levels": {"1": "Female", "2": {"Description": "male participant"}}}})
    assert ([row[3] for row in rows], said) == (["female", "male"], "")


def test_sex_that_could_be_either_is_missing(read):
    assert [parse_sex(text) for text in ("other", "male or female", "not male", "0")] == [None] * 4
    assert [row[3] for row in read("id,sex\n1,H\n2,M\n")[0]] == [None, None]


def test_conflicting_rows_lose_only_what_conflicts(read):
    rows, said = read("id,age,sex\n1,30,M\nsub-1,31,male\n2,40,F\n")
    assert [row[2:4] for row in rows] == [[None, "male"], [40, "female"]]
    assert "sub-1: Its rows in p.csv conflict on age" in said


def test_an_id_saved_as_a_decimal_number_keeps_its_value(read):
    assert [row[0] for row in read("id,age\n1.0,30\n10.0,40\n")[0]] == ["sub-1", "sub-10"]


def test_a_word_among_numbers_is_pointed_out(read):
    assert "'refused' on line 5" in read("id,iq\n1,90\n2,100\n3,110\n4,refused\n")[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("name,age\na,30\n", "participant_id"), ("id,age,age\n1,30,31\n", "two columns called 'age'")],
)
def test_unusable_tables(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("dataset", "people", "aged", "male", "female", "first"),
    [
        ("ds000030", 272, 272, 155, 117, ("sub-10159", 30)),
        ("ds000113", 37, 36, 18, 18, ("sub-01", 32.5)),
        ("ds000171", 39, 39, 17, 22, ("sub-control01", 19)),
        ("ds000221", 318, 316, 189, 129, ("sub-010001", 57.5)),
        ("ds000228", 155, 155, 71, 84, ("sub-pixar001", 4.774811773)),
        ("ds004199", 170, 170, 92, 78, ("sub-00058", 18)),  # its age 4 is a code for 16-20 years
    ],
)
def test_published_tables(real_data, dataset, people, aged, male, female, first):
    problems = []
    table = read_participants(real_data / f"participants/{dataset}_participants.tsv", problems.append)
    assert (len(table), table["age"].count()) == (people, aged)
    assert table["sex"].value_counts().to_dict() == {"male": male, "female": female}
    assert tuple(table.loc[0, ["participant_id", "age"]]) == first
    assert {problem.severity for problem in problems} <= {"note"}
