"""Logs as people really save them give the same events as a clean one, or a message that says why
not.
"""

import gzip
import json
import re
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import whenwhere as ww
from whenwhere.data.attributes import choose_fields, tokenise
from whenwhere.data.io.read import read, read_more

CLEAN = """user,item,time,lat,lon,count
007,Café 1,2024-01-13 08:30:00,40.75,-73.5,12
NA,0,2024-02-03 18:30:00,40.5,-73.25,2
0,9223372036854775807123,2024-02-23 19:30:00,,,1
"""
WANTED = pl.DataFrame(
    {
        "user": ["007", "NA", "0"],
        "item": ["Café 1", "0", "9223372036854775807123"],
        "time": pl.Series(
            [datetime(2024, *t, 30, tzinfo=UTC) for t in ((1, 13, 8), (2, 3, 18), (2, 23, 19))]
        ).dt.cast_time_unit("ns"),
        "offset": pl.Series([0, 0, 0], dtype=pl.Int32),
        "lat": pl.Series([40.75, 40.5, None], dtype=pl.Float32),
        "lon": pl.Series([-73.5, -73.25, None], dtype=pl.Float32),
        "count": pl.Series([12, 2, 1], dtype=pl.Float32),
    }
)
HEADER, BODY = CLEAN.split("\n", 1)
TABLE = WANTED.drop("offset").with_columns(pl.col("time").dt.replace_time_zone(None))


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "double colons": CLEAN.replace(",", "::"),
    "a mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,,\n"),
    "a title": "Export of user and item data\nMade on 3 May, 2024\n\n" + CLEAN,
    "a separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "stray spaces": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quotes after spaces": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(",", ", "),
    "trailing separators": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "usual names": "CustomerID,App_id,Date,Latitude,lng,Quantity\n" + BODY,
    "separate date and time": "userId,venueId,Date,Time,lat,Longitude,cnt\n"
    + re.sub(r" (\d\d:)", r",\1", BODY),
    "recbole": (
        "user_id:token,item_id:token,timestamp:float,lat:float,lon:float,count:float\n" + BODY
    ).replace(",", "\t"),
    "joined files": CLEAN.replace("NA,", HEADER + "\nNA,"),
    "a no-break space": CLEAN.replace("é ", "é\xa0"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "a typographic minus": CLEAN.replace(",-", ",\u2212"),
    "words for missing": CLEAN.replace(",,,", ",n/a,NaN,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": TABLE.write_ndjson(),
    "a json list": TABLE.write_json(),
}


@pytest.mark.parametrize("variant", SAME)
def test_text_variants(write, variant):
    events = ww.read(write(SAME[variant], "log [copy].CSV"))
    assert_frame_equal(events.to_polars(), WANTED)
    assert events.summary()["skipped"] == 0


@pytest.mark.parametrize("kind", [pl.String, pl.Int64, pl.Float64, pl.Categorical])
def test_long_columns_of_ids_read_as_short_ones_do(kind):
    ids = pl.Series([30, None, 4, 30] * 1000).cast(pl.String).cast(kind)
    for size in (4, 4000):
        events = ww.read(pl.DataFrame({"user": ids[:size], "item": ids[:size]}))
        assert events.names.users.keys == ["30", "4"]
        assert events.log.user.tolist() == [0, 1, 0] * (size // 4)


def test_many_distinct_ids_are_merged_and_ordered_as_few_are(write):
    for size in (30, 3000):
        cells = [f" {n}" if n % 2 else str(n // 3) for n in range(size)] + ["none"]
        events = ww.read(write("user,item\n" + "".join(f"{c},x\n" for c in cells)), missing="none")
        wanted = [cell.strip() for cell in cells[:-1]]
        assert events.to_polars()["user"].to_list() == wanted
        assert events.names.users.keys == sorted(set(wanted))


def test_other_sources(write, tmp_path):
    TABLE.write_parquet(tmp_path / "log.parquet")
    TABLE.write_excel(tmp_path / "log.xlsx", position="B3")
    for n, line in enumerate(BODY.splitlines()):
        write(f"{HEADER}\n{line}", f"days/{n}.csv")
    write("", "days/3.csv")
    write("not data", "days/README.md")
    sources = [
        tmp_path / "log.parquet",
        tmp_path / "log.xlsx",
        tmp_path / "days",
        f"{tmp_path}/days/*.csv",
    ]
    for source in [
        *sources,
        TABLE,
        TABLE.lazy(),
        TABLE.to_arrow(),
        TABLE.to_pandas(),
        TABLE.to_pandas().astype(object),
        TABLE.to_dicts(),
    ]:
        assert_frame_equal(ww.read(source).to_polars(), WANTED)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_one_option(write, encoding):
    path = write(CLEAN.encode(encoding))
    with pytest.raises(ww.WhenwhereError, match="--encoding"):
        ww.read(path)
    assert_frame_equal(ww.read(path, encoding=encoding).to_polars(), WANTED)


def test_files_without_a_header(write):
    ratings, movies = (
        write("1::10::5::978300760\n1::11::2::978302109\n2::11::4::978302110\n", "r.dat"),
        write('10::A, "B" (1995)::Drama|War\n11::C::War\n', "m.dat"),
    )
    with pytest.raises(ww.WhenwhereError, match="--columns user=1,item=2"):
        ww.read(ratings)
    events = ww.read(ratings, user=1, item=2, rating=3, time=4, min_rating=3, items=movies)
    assert events.to_polars().select("user", "item").rows() == [("1", "10"), ("2", "11")]
    assert events.skipped == {"rating below 3": 1}
    assert events.item_attributes.frame.row(0) == ('A, "B" (1995)', "Drama|War")
    recommender = ww.fit(events, "popular")
    assert recommender.update(write("3::10::5::978302111\n", "more.dat")) == 1
    assert recommender.update([{"item": "10", "user": "4"}]) == 1
    assert recommender.users.to_list() == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    "table",
    [
        "1::Fair Game now::x\n2::Big Movie night::y\n3::A b c::z\n",
        "1,Game\n2,App\n3,Book\n",
        "a,Tool,x\nb,Toy,x\n3,Toy,y\nd,Game,x\n",
    ],
)
def test_a_usual_name_among_the_data_is_not_a_header(write, table):
    events = ww.read({"user": ["u"], "item": ["3"]}, items=write(table, "items.dat"))
    assert len(events.item_attributes.ids) == table.count("\n")


def test_lightgcn_lists(write):
    assert ww.read(write("0 5 6 7\n1 6\n2\n", "train.txt")).to_polars().rows() == [
        ("0", "5"),
        ("0", "6"),
        ("0", "7"),
        ("1", "6"),
    ]


def test_a_quote_inside_a_cell_swallows_no_rows(write):
    events = ww.read(write('user,item\na,12" pizza\nb,salad\nc,16" pizza\n'))
    assert events.to_polars()["item"].to_list() == ['12" pizza', "salad", '16" pizza']


def test_rows_without_a_user_or_item_are_skipped_aloud(write, capsys):
    events = ww.read(write("user,item,qty\n17850.0,a,1\n,b,1\n17851.0,,1\n17851.0,c,0\n"))
    assert events.to_polars().rows() == [("17850", "a")]
    assert events.skipped == {"no user": 1, "no item": 1, "a count of zero": 1}
    assert "Skipped 1 row with no user" in capsys.readouterr().err


def test_negative_rows_are_handed_over_as_cancellations(write):
    first = "user,item,qty,time,shop\na,x,3,1,s\nb,y,-2,2,t\n"
    paths = [write(first, "1.csv"), write("", "2.csv")]
    paths.append(write("user,item,qty,time,shop\n,x,1,3,s\na,x,-1,4,s\na,z,1,5,s\n", "3.csv"))
    events = read(paths, context="shop")
    assert events.to_polars().select("item", "count").rows() == [("x", 3), ("z", 1)]
    taken_back = replace(events, log=events.cancellations).to_polars()
    assert taken_back.select(
        "user", "item", "count", "shop", pl.col("time").dt.second()
    ).rows() == [
        ("b", "y", 2, "t", 2),
        ("a", "x", 1, "s", 4),
    ]
    assert [files.tolist() for files in events.sources()] == [[0, 2], [0, 2]]
    assert events.take(np.array([0])).cancellations.size == 0
    applied = [events.files[0].fingerprint]
    for rest in (
        read_more(events, events.layout, applied),
        read_more(paths, events.layout, applied),
    ):
        assert (rest.log.weight.tolist(), rest.cancellations.weight.tolist()) == ([1], [1])
        assert [files.tolist() for files in rest.sources()] == [[2], [2]]


def test_float_ids_match_whole_ones_everywhere():
    log = pd.DataFrame({"CustomerID": [17850.0, np.nan, 17851.0], "item": [1, 2, 3]})
    events = ww.read(log, users={"customer_id": ["17850"], "age": [30]})
    assert events.summary()["attributes"]["users"]["in_log"] == 1
    recommender = ww.fit(events, "most-used")
    for user in (17850, "17850", 17850.0, "17850.0", np.int64(17850)):
        assert recommender.recommend(user, 1, repeats=True).row(0) == (1, 1, "used before")
    assert recommender.users.dtype == pl.Float64


def test_counts_with_thousands_marks(write):
    assert ww.read(
        write('user,item,count\na,b,"1,200"\na,c,"1,200,000"\n')
    ).log.weight.tolist() == [1200, 1_200_000]
    assert ww.read(write("user;item;count\na;b;1,250\na;c;0,5\n")).log.weight.tolist() == [
        1.25,
        0.5,
    ]


REFUSED = {
    "": "is empty",
    HEADER: "holds no events",
    "who,item\na,b\n": r"no user column.*'who', 'item'.*--columns user=NAME",
    "user,user_id,item\na,b,c\n": r"could be 'user' or 'user_id'.*--columns user=user",
    "user,item,lat\na,b,1\n": "no lon column",
    "title\n"
    + CLEAN.replace("40.5", "north"): r"log.csv, row 4, column 'lat': 'north' is not a number",
    CLEAN.replace("\nNA", "\n\n\nNA").replace(
        "40.5", "inf"
    ): r"row 5, column 'lat': 'inf' is not a finite",
    CLEAN.replace("40.75", "140.75").replace(
        "40.5", "120"
    ): r"rows 2, 3, column 'lat'.*look swapped",
    CLEAN.replace("-73.5", "-273.5"): r"row 2, column 'lon'.*not a longitude",
    CLEAN.replace("2024-02-03 18:30:00", ""): r"row 3, column 'time': an empty cell",
    CLEAN.replace(
        "2024-02-03", "2024-02-30"
    ): r"row 3, column 'time': '2024-02-30 18:30:00' is not a time",
    CLEAN.replace("2024-02-03", "9999-12-31"): r"row 3, column 'time'",
    CLEAN.replace("40.5,", "40,5,"): "row 3: 7 cells where 6 are expected",
    CLEAN.replace("NA", '"NA'): "row 3.*quotes must come in pairs",
    CLEAN.replace(",12", ',"1,200"'): "row 2.*thousands or a fraction",
    "user,item\n1.23457E+18,b\n": "a spreadsheet has rounded",
    '{"user": 1, "item": 2}\n{"user": \n': "row 2 is not valid JSON",
    '{"user": 1, "item": ' + "[" * 100_000: "nested too deeply",
    '# a comment\n{"user": 1, "item": 2}\n': "row 1 is not valid JSON",
    "user,item\na," + "x" * 2**21: "line longer than the limit",
    "user,item" + ",c" * 5000 + "\n": "columns; the limit is",
    gzip.compress(CLEAN.encode())[:-20]: "damaged or cut short",
    b"PAR1 and then nothing": "damaged or cut short",
    b"PK\x03\x04 and then nothing": "not a readable workbook",
}


@pytest.mark.parametrize("content", REFUSED, ids=range(len(REFUSED)))
def test_refusals_name_the_cause(write, content):
    with pytest.raises(ww.WhenwhereError, match=REFUSED[content]):
        ww.read(write(content))


def test_swapped_coordinates_show_against_the_items():
    log = {"user": ["a", "b"], "item": ["x", "x"], "lat": [40.7, -74.0], "lon": [-74.0, 40.7]}
    with pytest.raises(ww.WhenwhereError, match="row 2: latitude and longitude look swapped"):
        ww.read(log, items={"item": ["x"], "lat": [40.7], "lon": [-74.0]})


def test_attributes_of_every_kind_become_tokens():
    ids = [str(n) for n in range(22)]
    items = {
        "item": ids,
        "name": [f"no. {n}" for n in ids],
        "price": [*range(21), None],
        "tags": ["a|b", "b", "a", *[None] * 19],
    }
    table = ww.read({"user": ids, "item": ids}, items=items).item_attributes
    fields = choose_fields(table)
    assert [field.name for field in fields] == ["price", "tags"]
    tokens = tokenise(table.frame, 22, fields)[table.ids.codes([0, 1, 20, 21])]
    assert tokens.tolist() == [[0, 10, 11], [0, 11, -1], [9, -1, -1], [-1, -1, -1]]


IDS = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1, max_size=8).filter(
    lambda text: (
        text == pl.Series([text]).str.strip_chars().str.normalize("NFC")[0]
        and "\xa0" not in text
        and not re.search(r"\d\.\d", text)
    )
)


@given(
    st.lists(
        st.tuples(IDS, IDS, st.integers(10**17, 4 * 10**18), st.floats(-90, 90, width=32)),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from([",", ";", "\t", "jsonl", "parquet"]),
    st.sampled_from(["necessary", "always"]),
)
def test_what_is_written_is_read_back(tmp_path_factory, rows, form, quoting):
    table = pl.DataFrame(
        rows,
        {"user": pl.String, "item": pl.String, "time": pl.Int64, "lat": pl.Float32},
        orient="row",
    )
    table = table.with_columns(
        pl.col("time").cast(pl.Datetime("ns", "UTC")), lon=pl.lit(1, pl.Float32)
    )
    path = tmp_path_factory.getbasetemp() / "round trip"
    if form == "parquet":
        table.write_parquet(path)
    elif form == "jsonl":
        path.write_text(
            "\n".join(map(json.dumps, table.with_columns(pl.col("time").dt.epoch("ns")).to_dicts()))
        )
    else:
        table.write_csv(path, separator=form, quote_style=quoting)
    assert_frame_equal(ww.read(path).to_polars().drop("offset"), table, check_exact=True)
