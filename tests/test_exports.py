"""Exports that are nested, oddly quoted, oversized or in a database. All samples are made up."""

import csv
import gzip
import io
import json
import re
import sqlite3
import traceback
import zipfile
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import whenwhere as ww
from whenwhere.data.io import limits
from whenwhere.data.io.export import write_table


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def pairs(events):
    return events.to_polars().select("user", "item").rows()


def lines(*objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


def workbook(*sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(
        file, {"strings_to_formulas": False, "strings_to_urls": False}
    ) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


# Quotes and separators

TABBED = {
    "two stray quotes": (
        'a\t"Untitled\t1\nb\tNoon\t1\nc\tMix 12"\t1\n',
        ['"Untitled', "Noon", 'Mix 12"'],
    ),
    "a nickname": ('a\t"Odd Bob" Example\t1\nb\tx\t1\n', ['"Odd Bob" Example', "x"]),
    "beside a blank and a short line": (
        'a\t"Un\t1\n\nb\tNoon\nc\t12"\t1\n',
        ['"Un', "Noon", '12"'],
    ),
    "a quote that never closes": ('a\t"Un\t1\nb\tx\n', ['"Un', "x"]),
    "as a spreadsheet saves them": ('a\t"12"" mix"\t1\nb\t"x"\t1\n', ['12" mix', "x"]),
    "a quoted tab and line break": ('a\t"x\ty"\t1\nb\t"x\ny"\t1\n', ["x\ty", "x\ny"]),
    "a break in the last cell": ('a\tx\t"one\ntwo"\nb\t"y\t1\n', ["x", '"y']),
}


@pytest.mark.parametrize("case", TABBED)
def test_quotes_never_join_lines_that_have_all_their_tabs(write, case):
    body, items = TABBED[case]
    events = ww.read(write("user\titem\tnote\n" + body))
    assert (events.to_polars()["item"].to_list(), events.skipped) == (items, {})


def test_lines_that_quotes_join_in_other_files_are_counted(write, capsys):
    path = write('user,item,note\na,x,"Untitled\nb,y,Noon\nc,z,Mix 12"\nd,w,\n')
    assert len(ww.read(path)) == 2
    assert re.search("row 2: quoted cells.* 2 more lines.*--quote none", capsys.readouterr().err)
    assert len(ww.read(path, quote="none")) == 4


def test_quotes_escaped_by_a_backslash(write):
    log = write('"User-ID";"ISBN"\n"1";"01X"\n"1";"028"\n')
    books = write('"ISBN";"Title"\n"01X";"C:\\\\"\n"028";"The \\"Quoted\\" Tale"\n', "books.csv")
    with pytest.raises(ww.WhenwhereError, match="--quote backslash"):
        ww.read(log, item="ISBN", items=books)
    table = ww.read(log, item="ISBN", items=books, quote="backslash").item_attributes
    assert table.frame["title"].to_list() == ["C:\\", 'The "Quoted" Tale']


def test_reading_options_reach_update_and_leave_the_usual_forms_working(write, cli, tmp_path):
    write("user~~item~~time\n'a~~b'~~x~~2024|13|04 08h\nNULL~~y~~2024|14|04 09h\n")
    write("user~~item~~time\nc~~z~~2024|01|05 10h\nNULL~~y~~2024|02|05 09h\n", "more.csv")
    write("user,item,time\nd,w,2024-06-01 11:00\n", "usual.csv")
    assert "--sep" in cli("inspect", "log.csv", status=2).stderr
    options = ["--sep", "~~", "--quote", "'", "--time-format", "%Y|%d|%m %Hh", "--missing", "NULL"]
    cli("fit", "log.csv", *options, "--model", "popular", "-o", "m.ww")
    recommender = ww.load(tmp_path / "m.ww")
    recommender.update([tmp_path / "more.csv", tmp_path / "usual.csv"])
    assert recommender.users.to_list() == ["a~~b", "c", "d"]
    times = recommender.fitted.scorer.history.everything().time
    wanted = ["2024-04-13 08:00", "2024-05-01 10:00", "2024-06-01 11:00"]
    assert sorted(times) == [pd.Timestamp(time).value for time in wanted]


CELLS = st.text(st.sampled_from([*"ab0é,;|'\"\\ \t\n{[:"]), max_size=5)
DIALECTS = [
    ",",
    ";",
    "\t",
    "|",
    "bare tabs",
    "backslash",
    "jsonl",
    "json",
    "xlsx",
    "parquet",
    "sql",
]


def written(rows, dialect, path):
    """Writes the rows with other code than reads them. Returns the options that they need."""
    names = ["user", "note", "item"]
    objects = [dict(zip(names, row, strict=True)) for row in rows]
    if dialect == "bare tabs":
        path.write_text("".join("\t".join(row) + "\n" for row in [names, *rows]))
    elif dialect == "backslash":
        escaped = [[re.sub(r'["\\]', r"\\\g<0>", cell) for cell in row] for row in [names, *rows]]
        path.write_text("".join('"' + '";"'.join(row) + '"\n' for row in escaped))
        return {"quote": "backslash"}
    elif dialect in ("jsonl", "json"):
        path.write_text(lines(*objects) if dialect == "jsonl" else json.dumps(objects))
    elif dialect == "xlsx":
        path.write_bytes(workbook([names, *rows]))
    elif dialect == "parquet":
        pl.DataFrame(objects).write_parquet(path)
    elif dialect == "sql":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE log (user, note, item)")
            database.executemany("INSERT INTO log VALUES (?, ?, ?)", rows)
        return {"query": "SELECT * FROM log"}
    else:
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter=dialect).writerows([names, *rows])
    return {}


@pytest.mark.parametrize("dialect", DIALECTS)
@settings(max_examples=30)
@given(st.lists(st.tuples(CELLS, CELLS, CELLS, st.booleans()), min_size=1, max_size=6))
def test_every_row_is_read_back_or_counted(tmp_path_factory, dialect, drawn):
    # Ids have a letter at one end, so that they are no quoted cell, and stray spaces do not matter.
    rows = [
        (f"{user.lstrip()}u", note, f"i{item.rstrip()}" if has_item else "")
        for user, note, item, has_item in drawn
    ]
    if dialect == "bare tabs":
        rows = [tuple(re.sub("[\t\n]", "_", cell) for cell in row) for row in rows]
    elif dialect == "\t":  # two lines with all their tabs are two rows, whatever was meant
        rows = [
            tuple(c.replace("\t", "_") if "\n" in "".join(row) else c for c in row) for row in rows
        ]
    path = tmp_path_factory.mktemp("dialect") / "log"
    events = ww.read(path, allow_empty=True, **written(rows, dialect, path))
    assert pairs(events) == [(user, item) for user, _, item in rows if item]
    assert len(events) + sum(events.skipped.values()) == len(rows)


def test_what_is_passed_over_is_mentioned(write, tmp_path, capsys):
    write(workbook([["A title"], ["user", "item"], ["a", "x"]], [["b", "y"]]), "log.xlsx")
    write("user,item\nc,z\n", "older.csv.1")
    assert pairs(ww.read(tmp_path)) == [("a", "x")]
    notes = capsys.readouterr().err
    assert all(text in notes for text in ("older.csv.1", "not 'Sheet2'", "1 line above"))
    assert ww.read(write("0 5 6\n1\n2 7\n")).skipped == {"no item": 1}
    assert ww.read(write(",x\na,y\nb,z\n"), user=1, item=2).skipped == {"no user": 1}
    short_line = ww.read(write("1 5 100\n2 6\n"), user=1, item=2, count=3)
    assert pairs(short_line) == [("1", "5"), ("2", "6")]


# Nested data

ORDERS = [
    {"who": {"id": "a"}, "items": [{"sku": "x", "n": 2}, {"sku": "y", "n": 1}], "tags": [{"t": 1}]},
    {"who": {"id": "b"}, "items": [], "tags": []},
    {"who": {"id": "c"}, "items": [{"sku": "x", "n": 5}], "tags": []},
]
PATHS = {"user": "who.id", "item": "items.sku", "count": "items.n"}


def test_paths_give_an_event_for_each_element_of_a_list(write, tmp_path):
    pl.DataFrame(ORDERS).write_parquet(tmp_path / "log.parquet")
    in_cells = pl.DataFrame([{key: json.dumps(part) for key, part in o.items()} for o in ORDERS])
    sources = [
        write(lines(*ORDERS), "log.jsonl"),
        write(lines(*ORDERS[:2], ORDERS[2] | {"items": {"sku": "x", "n": 5}}), "uneven.jsonl"),
        write(json.dumps(ORDERS, indent=1), "log.json"),
        write(in_cells.write_csv()),
        tmp_path / "log.parquet",
        ORDERS,
        pd.read_parquet(tmp_path / "log.parquet"),
    ]
    for source in sources:
        events = ww.read(source, **PATHS)
        assert events.to_polars().rows() == [("a", "x", 2), ("a", "y", 1), ("c", "x", 5)]
        assert events.skipped == {"no item": 1}
        with pytest.raises(
            ww.WhenwhereError, match=r"items.sku, items.n. Name one.*item=items.sku"
        ):
            ww.read(source, user="who.id", item="items")
    assert pairs(ww.read([{"user": "a", "item": ["x", "y"]}])) == [("a", "x"), ("a", "y")]


def test_a_nested_log_is_updated_by_its_paths_and_blamed_by_its_rows(write):
    recommender = ww.fit(ww.read(write(lines(*ORDERS[:1])), **PATHS), "popular")
    assert recommender.update(write(lines(*ORDERS))) == 1
    assert recommender.update([{"user": "d", "item": "x"}]) == 1
    broken = {"who": {"id": "d"}, "items": [{"sku": "x", "n": "many"}]}
    with pytest.raises(ww.WhenwhereError, match=r"row 4, column 'items.n': 'many'"):
        ww.read(write(lines(*ORDERS, broken)), **PATHS)
    with pytest.raises(ww.WhenwhereError, match="both lists"):
        ww.read(ORDERS, context="tags.t", **PATHS)
    with pytest.raises(ww.WhenwhereError, match=r"no column 'items.code'.*'items.sku'"):
        ww.read(write(lines(*ORDERS)), user="who.id", item="items.code")


def test_long_nested_ids_stay_exact(write):
    ids = [1234567890123456789, 1234567890123456701, 0.5]
    path = write(lines(*({"user": "a", "p": {"id": number}} for number in ids)))
    assert ww.read(path, item="p.id").to_polars()["item"].to_list() == list(map(str, ids))


def test_a_compact_json_list_may_be_of_any_length(write):
    path = write(json.dumps([{"user": n, "item": "x" * 100} for n in range(12_000)]))
    assert path.stat().st_size > 2**20
    assert len(ww.read(path)) == 12_000


def test_objects_in_an_attribute_table_become_attributes(write):
    items = [{"id": "x", "has": {"WiFi": "free"}, "kinds": [["a", "b"], ["c"]]}, {"id": "y"}]
    for source in (items, write(lines(*items))):
        table = ww.read({"user": ["a"], "item": ["x"]}, items=source).item_attributes
        assert table.frame.to_dicts()[0] == {"haswifi": "free", "kinds": ["a", "b", "c"]}
        assert table.titles["haswifi"] == "has.WiFi"


# Values that are not what they seem


def test_numbers_that_a_sheet_has_rounded_are_no_ids(write):
    ids = [1234567890123456789, 1234567890123456701]
    for numbers in (ids, [1234567890123456], [1234567890.123456789]):
        with pytest.raises(ww.WhenwhereError, match=r"rows? 2.*a spreadsheet has rounded"):
            ww.read(write(workbook([["user", "item"], *([n, "x"] for n in numbers)])))
    rows = [["user", "item", "time"], *([str(n), 10**15 - 1, 1772353800 * 10**6] for n in ids)]
    events = ww.read(write(workbook(rows)))
    assert pairs(events) == [(str(n), "999999999999999") for n in ids]
    assert events.summary()["first"] == "2026-03-01T08:30:00Z"


def test_ids_in_scientific_notation_are_read_if_no_digit_is_lost(tmp_path, write):
    np.savetxt(tmp_path / "n.csv", [[1, 120], [2, 300]], delimiter=",", header="user,item")
    assert pairs(ww.read(tmp_path / "n.csv")) == [("1", "120"), ("2", "300")]
    for rounded in ("1.23457E+11", "1,23457E+18", "1E+18", "1.234567890123456768e+18"):
        with pytest.raises(ww.WhenwhereError, match="a spreadsheet has rounded"):
            ww.read(write(f"user;item\n{rounded};x\n"))


def test_words_for_no_id_are_pointed_out_with_the_way_to_skip_them(write, capsys):
    path = write("user,item\nu1,p1\nNULL,p2\nNULL,p3\n\\N,p1\nu2,(not set)\n")
    assert len(ww.read(path)) == 5
    assert re.search(
        r"3 rows have the user NULL or \\N.*strangers.*--missing 'NULL,\\N'",
        capsys.readouterr().err,
    )
    events = ww.read(path, missing=["NULL", "\\N", "(not set)"])
    assert (pairs(events), events.skipped) == ([("u1", "p1")], {"no user": 3, "no item": 1})


def test_zeros_for_no_position_and_no_time(write, capsys):
    log = "user,item,time,lat,lon\na,x,1,0.0,0.0\na,y,1255352473,0,32.5\nb,x,1255353306,1,2\n"
    assert ww.read(write(log)).to_polars()["lon"].to_list() == [None, 32.5, 2]
    assert "row 2: the time is in 1970" in capsys.readouterr().err
    ww.read(write("user,item,time\na,x,1\na,y,2\n"))
    assert "1970" not in capsys.readouterr().err


def test_rows_that_repeat_an_id_are_counted(write, capsys):
    items = write("itemid,property,value\n10,kind,5\n10,sold,1\n11,kind,6\n11,sold,1\n,kind,7\n")
    ww.read({"user": [1], "item": [10]}, items=items)
    notes = capsys.readouterr().err
    assert "2 of the 5 rows repeat an id" in notes
    assert "Skipped 1 row with no id" in notes


@pytest.mark.parametrize(
    ("prices", "dates"),
    [
        (["2,25", "1.200,5"], ["02.01.2024", "31.01.2024"]),
        (["2,25", "1 200,5"], ["2 Jan 2024", "31 Jan 2024"]),
        (["2.25", "1,200.5"], ["1/2/2024", "1/31/2024"]),
    ],
)
def test_local_numbers_and_dates_in_an_attribute_table(write, prices, dates):
    kept = {"sizes": ["1,2", "38,40"], "version": ["1.2.10", "1.3.11"]}
    items = pl.DataFrame({"item": ["x", "y"], "price": prices, "added": dates} | kept)
    table = ww.read({"user": ["a"], "item": ["x"]}, items=write(items.write_csv())).item_attributes
    wanted = {"price": ["2.25", "1200.5"], "added": ["2024-01-02", "2024-01-31"]}
    assert table.frame.to_dict(as_series=False) == wanted | kept


MISTAKES = {
    "user,item,time\nu,a,2021-01-29\nu,b,0\nv,a,2021-01-30\n": "row 3, column 'time': '0'",
    "user,item,time\nu,a,1611903660\nu,b,never\nv,a,1611903661\n": "row 3.*'never'.*--time-format",
    "user,item,event_date,event_timestamp\nu,a,20260301,1772353800000000\n": "time=event_timestamp",
    "{'user': 1, 'item': 2}\n": "row 1 is not valid JSON.*single quotes",
    '{"user": 1, "item": 2}\nnull\n': "row 2 is not a JSON object",
    "track,time\na,1\n": "one person, give --columns user= ",
}


@pytest.mark.parametrize("content", MISTAKES, ids=range(len(MISTAKES)))
def test_messages_name_the_real_cause(write, content):
    with pytest.raises(ww.WhenwhereError, match=MISTAKES[content]):
        ww.read(write(content))


def test_reading_says_which_columns_it_left_and_what_they_look_like(write, capsys):
    header = "t_dat,customer_id,article_id,price,shop_id,y,x,what\n"
    path = write(header + "2019-06-01,c,a,45000,1600000000,40.7512,-73.9912,view\n")
    unused = ["t_dat", "price", "shop_id", "y", "x", "what"]
    assert ww.read(path).summary()["unused_columns"] == unused
    notes = capsys.readouterr().err
    assert f"used: user=customer_id, item=article_id. Not used: {', '.join(unused)}." in notes
    assert re.findall(r"--columns (\S+)", notes) == [
        "time=t_dat",
        "lat=y,lon=x",
        "event=what",
    ]
    ww.read(path, time="", lat="y", lon="x", event="what")
    ww.read(write("user,item,price,shop_id\nc,a,45000,1600000000\n"))
    assert "--columns" not in capsys.readouterr().err


def test_the_log_of_one_person(write):
    recommender = ww.fit(ww.read(write("track,n\na,1\nb,1\n,\nb,1\n"), user=""), "most-used")
    assert recommender.recommend("me", 1)["item"].to_list() == ["b"]
    assert recommender.update(write("track\nc\n", "more.csv")) == 1
    assert recommender.update([{"user": "a friend", "item": "a"}]) == 1
    assert recommender.users.to_list() == ["me", "a friend"]
    passed_over = ww.fit(ww.read(write("client,track\nphone,a\n"), user=""), "most-used")
    passed_over.update(write("client,track\nweb,b\n", "more.csv"))
    assert passed_over.users.to_list() == ["me"]


def test_lists_and_durations_can_be_written_as_csv(tmp_path):
    row = {"tags": ["=a", "b"], "deep": [[1], [2]], "long": timedelta(hours=1), "on": [date.min]}
    write_table(pl.DataFrame([row]), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().endswith('\n\'=a|b,"[[1], [2]]",PT1H,0001-01-01\n')


# Input that cannot fit


def test_a_file_that_unpacks_to_far_more_than_a_log_is_refused(write, monkeypatch):
    megabytes = gzip.compress(b"a,b\n" * 2**20)
    with pytest.raises(ww.WhenwhereError, match="more than 200 times its size"):
        ww.read(write(gzip.compress(b"user,item\n") + megabytes * 25))
    monkeypatch.setattr(limits, "_SMALL", 2**16)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * 2**20)
    with pytest.raises(ww.WhenwhereError, match="more than 200 times its size"):
        ww.read(write(file.getvalue()))


def test_a_stray_cell_in_a_sheets_far_corner_is_refused_but_a_format_there_is_not(tmp_path):
    for value in (None, "stray"):
        with xlsxwriter.Workbook(tmp_path / f"{value}.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["user", "item"])
            sheet.write_row(1, 0, ["a", "x"])
            sheet.write("XFD1048576", value, book.add_format({"bold": True}))
    assert len(ww.read(tmp_path / "None.xlsx")) == 1
    with pytest.raises(ww.WhenwhereError, match="16,384 columns"):
        ww.read(tmp_path / "stray.xlsx")


def test_a_table_that_needs_more_memory_than_is_free_is_refused(write, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 2**26)
    table = pl.select(user=pl.repeat(1, 10**6), item=2)
    table.write_parquet(tmp_path / "log.parquet")
    for path in (
        tmp_path / "log.parquet",
        write(table.write_csv()),
        write(table.write_ndjson(), "j"),
    ):
        with pytest.raises(ww.WhenwhereError, match="GiB of memory"):
            ww.read(path)


# Databases

EVENTS = "SELECT customer, sku, at AS time FROM sales WHERE sku LIKE '%' ORDER BY at;"


def test_sqlite(tmp_path, cli):
    def run(script):
        with closing(sqlite3.connect(tmp_path / "shop #1.db")) as database:
            database.executescript(script)

    run(
        """CREATE TABLE sales (customer, sku, at); CREATE TABLE products (sku, kind);
        INSERT INTO sales VALUES (1, 'x', '2024-01-01'), (2, 7, '2024-01-02');
        INSERT INTO products VALUES ('x', 'tea'), ('z', 'cup');"""
    )
    path = tmp_path / "shop #1.db"
    assert pairs(ww.read(f"sqlite:///{path}", query=EVENTS)) == [(1, "x"), (2, "7")]
    refusals = {None: "--query", "SELECT * FROM absent": "no such table", "-- nothing": "SELECT"}
    refusals |= {"DELETE FROM sales": "readonly", f"ATTACH '{tmp_path}/new' AS new": "attached"}
    for query, message in refusals.items():
        with pytest.raises(ww.WhenwhereError, match=message):
            ww.read(path, query=query)
    with pytest.raises(ww.WhenwhereError, match="needs a database"):
        ww.read(tmp_path / "absent.db", query=EVENTS)
    queries = ["--query", EVENTS, "--items-query", "SELECT * FROM products"]
    cli("fit", path, *queries, "--model", "popular", "-o", "m.ww")
    run("INSERT INTO sales VALUES (3, 'x', '2024-01-03'); INSERT INTO products VALUES ('n', 'cup')")
    recommender = ww.load(tmp_path / "m.ww")
    assert recommender.update(path, items=path) == 1
    assert {*recommender.recommend(where={"kind": "cup"})["item"]} == {"z", "n"}
    assert recommender.update(path, query="SELECT 4 AS user, 'x' AS item") == 1


def test_postgresql(postgres, tmp_path, cli):
    import psycopg

    url = postgres.new_database()
    with psycopg.connect(url) as database:
        database.execute(
            """CREATE TABLE sales (customer int8, sku char(4), at timestamptz, n numeric, p jsonb);
            CREATE TABLE products (sku text, tags text[], price numeric, added date, code uuid);
            INSERT INTO sales VALUES
                (1234567890123456789, 'x', '2024-01-01 09:00:00.25+09', 2.5, '{"shop": 3}'),
                (2, 'y', '2024-01-02 00:00Z', NULL, NULL);
            INSERT INTO products VALUES ('x', '{tea,hot}', 1.50, '2024-01-31', gen_random_uuid())"""
        )
    products = "SELECT * FROM products"
    everything = "SELECT * FROM sales"
    events = ww.read(
        url, query=everything, items_query=products, time="at", count="n", context="p.shop"
    )
    assert events.to_polars().drop("offset").with_columns(pl.col("time").dt.epoch("ms")).rows() == [
        (1234567890123456789, "x", 1704067200250, 2.5, 3),
        (2, "y", 1704153600000, 1, None),
    ]
    assert events.item_attributes.frame.row(0)[:3] == (["tea", "hot"], 1.5, date(2024, 1, 31))
    assert postgres.password not in repr(vars(events))
    fit = cli(
        "fit", url, "--query", EVENTS, "--items-query", products, "--model", "popular", "-o", "m.ww"
    )
    assert postgres.password not in fit.stderr + (tmp_path / "m.ww").read_text("latin-1")
    assert ww.load(tmp_path / "m.ww").update(url) == 0
    with pytest.raises(ww.WhenwhereError, match="Cannot query"):
        ww.read(url, query="SELECT 1; DELETE FROM sales")
    assert len(ww.read(url, query=EVENTS + " -- with a password in it")) == 2
    assert ww.read(url, query=EVENTS + " -- with a password in it").layout.queries == {}


def test_no_message_holds_a_password(postgres):
    place = f"127.0.0.1:{postgres.port}/postgres"
    passwords = ["open" + "sesame", "open%zz" + "sesame", "open/" + "sesame", "open@" + "sesame"]
    sources = [f"postgresql://tester:{password}@{place}" for password in passwords]
    sources += [f"postgres://tester@{place}?password={password}" for password in passwords]
    sources += [f"mysql://tester:{passwords[0]}@{place}", f"user=tester password={passwords[0]}"]
    for source in sources:
        for options in ({"query": "SELECT 1"}, {"items": source}):
            log = {"user": [1], "item": [1]} if "items" in options else source
            with pytest.raises(ww.WhenwhereError) as caught:
                ww.read(log, **options)
            assert "sesame" not in "".join(traceback.format_exception(caught.value))
