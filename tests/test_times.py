from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import whenwhere as ww
from whenwhere.data.io.clock import last_offset, last_offsets, request_time
from whenwhere.data.io.read import read_more, read_requests
from whenwhere.data.layout import Layout

INSTANT = 1334340009 * 10**9  # 13 April 2012, 18:00:09 UTC
HOUR = 3600


def read(times, **options):
    extra = options.pop("extra", {})
    log = ww.read(
        {"user": ["u"] * len(times), "item": ["i"] * len(times), "time": times} | extra, **options
    ).log
    return list(zip(log.time.tolist(), log.offset.tolist(), strict=True))


FORMS = {
    "2012-04-13T18:00:09Z": 0,
    "2012-04-13 18:00:09": 0,
    "2012-04-13 18:00:09 UTC": 0,
    "2012-04-13T14:00:09-04:00": -4 * HOUR,
    "2012-04-13 23:30:09.000+0530": 5.5 * HOUR,
    "2012-04-13 20:00:09+02": 2 * HOUR,
    "2012/04/13 18:00:09": 0,
    "13/04/2012 18:00:09": 0,
    "4/13/12 6:00:09 PM": 0,
    "13.04.2012, 18:00:09": 0,
    "13 Apr 2012 18:00:09": 0,
    "April 13, 2012 18:00:09": 0,
    "Fri Apr 13 18:00:09 +0000 2012": 0,
    "Fri, 13 Apr 2012 19:00:09 +0100": HOUR,
    "1334340009": 0,
    "1334340009.0": 0,
    "1.334340009E+09": 0,
    "1334340009000": 0,
    1334340009_000_000: 0,
    1334340009.0: 0,
    "20120413180009": 0,
    41012.7501041667: 0,
}


@pytest.mark.parametrize("written", FORMS)
def test_forms(written):
    assert read([written]) == [(INSTANT, FORMS[written])]
    assert request_time(written, None, Layout(), 0) == (INSTANT, FORMS[written])


def test_forms_may_be_mixed_and_keep_their_precision():
    times = [
        "2012-04-13T18:00:09.123456789Z",
        "2012-04-13 18:00",
        "2012-04-13T19:00:09.5+01:00",
        " 2012-04-13 ",
    ]
    assert [time - INSTANT for time, _ in read(times)] == [
        123456789,
        -9 * 10**9,
        5 * 10**8,
        -64809 * 10**9,
    ]
    assert read(["1334340009.123456789"])[0][0] == INSTANT + 123456789
    assert read(pd.to_datetime([INSTANT + 1]).to_numpy())[0][0] == INSTANT + 1


def test_day_and_month_need_proof():
    assert read(["03/04/2012", "13/04/2012"])[0] == read(["2012-04-03"])[0]
    assert read(["03/04/2012", "04/13/2012"])[0] == read(["2012-03-04"])[0]
    assert read(["03/04/2012"], date_order="dmy") == read(["2012-04-03"])
    with pytest.raises(
        ww.WhenwhereError,
        match=r"row 2.*'03/04/2012' could have the day or the month first.*--date-order",
    ):
        read(["04/04/2012", "03/04/2012"])
    with pytest.raises(ww.WhenwhereError, match="Use one order"):
        read(["13/04/2012", "04/13/2012"])


def test_an_update_keeps_the_order_that_the_log_proved():
    recommender = ww.fit({"user": ["u"], "item": ["i"], "time": ["04/13/2012"]}, "popular")
    recommender.update({"user": ["u"], "item": ["i"], "time": ["05/01/2012"]})
    assert recommender.fitted.scorer.history.latest == read(["2012-05-01"])[0][0]


@pytest.mark.parametrize(
    ("first", "later", "wanted"),
    [
        ([1, 9000, 20000], 20001, "1970-01-01 05:33:21"),
        ([1, 9000, 20000], 20120413, "1970-08-21 21:00:13"),
        ([79999, 80000], 80000.5, "2119-01-11 12:00"),
        ([41000, 41001], 1334340009, "2012-04-13 18:00:09"),
        ([1334340009], 20120414, "2012-04-14"),
    ],
)
def test_later_numbers_are_read_as_the_log_was(first, later, wanted, tmp_path):
    log = {"user": ["u"] * len(first), "item": ["i"] * len(first), "time": first}
    ww.fit(log, "popular").save(tmp_path / "m.ww")
    recommender = ww.load(tmp_path / "m.ww")
    recommender.update({"user": ["u"], "item": ["j"], "time": [later]})
    assert recommender.fitted.scorer.history.latest == pd.Timestamp(wanted).value
    layout = recommender.fitted.coding.layout
    assert request_time(later, None, layout, 0)[0] == pd.Timestamp(wanted).value


def test_the_zone_wins_over_the_timestamp_and_may_be_a_column():
    assert (
        read(["2012-04-13T20:00:09+02:00", "2012-04-13 14:00:09"], tz="America/New_York")
        == [(INSTANT, -4 * HOUR)] * 2
    )
    for zones in (
        ["America/New_York", "Asia/Kolkata"],
        ["-04:00", "+0530"],
        [-240, 330],
        [-4, 5.5],
        [-14400, 19800],
    ):
        wanted = [(INSTANT, -4 * HOUR), (INSTANT, 5.5 * HOUR)]
        assert (
            read(
                ["2012-04-13 14:00:09", "2012-04-13T18:00:09Z"], tz="where", extra={"where": zones}
            )
            == wanted
        )
    with pytest.raises(ww.WhenwhereError, match="Unknown time zone 'America/New_Yrok'"):
        read(["2012-04-13"], tz="America/New_Yrok")


@given(
    st.sampled_from(
        [
            ("America/New_York", 3, 10),
            ("America/New_York", 11, 3),
            ("Europe/Paris", 3, 31),
            ("Australia/Lord_Howe", 10, 6),
        ]
    ),
    st.integers(-8, 32),
    st.booleans(),
)
def test_events_and_requests_share_a_clock_across_daylight_saving(change, quarters, naive):
    zone, month, day = change
    wall = datetime(2024, month, day) + timedelta(minutes=15 * quarters)
    truth = (
        wall.replace(tzinfo=ZoneInfo(zone))
        if naive
        else wall.replace(tzinfo=UTC).astimezone(ZoneInfo(zone))
    )
    written, wanted = (
        wall.isoformat() + "Z" * (not naive),
        (int(truth.timestamp()) * 10**9, truth.utcoffset().total_seconds()),
    )
    assert read([written], tz=zone)[0] == request_time(written, zone, Layout(), 0) == wanted


def test_fit_says_when_it_assumes_utc(capsys):
    log = {"user": ["u"], "item": ["i"], "time": ["2012-04-13 18:00"]}
    ww.fit(log, "popular")
    assert "Assuming that local time is UTC" in capsys.readouterr().err
    ww.fit(ww.read(log, tz="UTC"), "popular")
    assert "Assuming" not in capsys.readouterr().err


ZONES = ["America/Vancouver", "Africa/Casablanca", "Australia/Lord_Howe", "Asia/Kathmandu"]


@pytest.mark.parametrize("zone", ZONES)
def test_offsets_are_those_of_pythons_zone_database(zone):
    seconds = np.append(np.arange(1_790_000_000, 1_825_000_000, 6 * HOUR), [-(2**31), 2**32])
    clocks = [datetime(1970, 1, 1) + timedelta(seconds=int(second)) for second in seconds]
    local = [clock.replace(tzinfo=ZoneInfo(zone)) for clock in clocks]
    instants = [clock.replace(tzinfo=UTC).astimezone(ZoneInfo(zone)) for clock in clocks]
    for times, truth in ((pl.Series(clocks), local), (seconds, instants)):
        offsets = [offset for _, offset in read(times, tz=zone)]
        assert offsets == [time.utcoffset().total_seconds() for time in truth]


@st.composite
def written_times(draw):
    naive = draw(st.datetimes(datetime(1975, 1, 1), datetime(2100, 1, 1))).replace(fold=0)
    utc, ahead = (
        naive.replace(tzinfo=UTC),
        timezone(timedelta(minutes=draw(st.integers(-720, 720)))),
    )
    forms = [naive, utc, naive.date(), naive.replace(tzinfo=ahead)]
    forms += [time.isoformat() for time in forms] + [f"{naive:%FT%T.%f}123Z", f"{naive:%d %b %Y}"]
    forms += [utc.timestamp(), int(utc.timestamp()), str(int(utc.timestamp() * 1000))]
    return draw(st.sampled_from([*forms, f"{naive:%Y%m%d}", None]))


@settings(max_examples=200)
@given(
    written_times(),
    st.sampled_from([None, "-03:30", *ZONES]),
    st.sampled_from([None, None, "Europe/Paris"]),
    st.sampled_from([0, 9 * HOUR]),
)
def test_one_request_is_placed_as_a_table_of_them_is(at, tz, zone, usual):
    layout, table = Layout(zone=zone), [{"user": "u", "time": at, "tz": tz}]
    log, _ = read_requests(table, layout, lambda users: np.full(len(users), usual, np.int32))
    assert request_time(at, tz, layout, usual) == (log.time[0], log.offset[0])


def asked_offsets(times, users, at):
    """The offsets that single requests and a table of them get."""
    fitted = ww.fit({"user": ["a", "b"], "item": ["x", "y"], "time": times}, "popular").fitted
    history, layout, known = fitted.scorer.history, fitted.coding.layout, fitted.coding.names.users
    usual = [last_offset(history, known.code(user), layout) for user in users]
    table = {"user": users, "time": [at] * len(users)}
    many = read_requests(table, layout, last_offsets(history, known, layout))[0].offset.tolist()
    assert many == [request_time(at, None, layout, offset)[1] for offset in usual]
    return [offset / HOUR for offset in many]


@pytest.mark.parametrize("at", [1334340009, "2012-04-13T18:00:09Z", "2012-04-13 18:00", "Now"])
def test_a_request_without_a_clock_of_its_own_gets_its_users(at):
    users = ["a", "b", "stranger", None]
    tokyo, boston = "2012-04-01T10:00+09:00", "2012-04-01T10:00-04:00"
    assert asked_offsets([tokyo, boston], users, at) == [9, -4, 0, 0]
    assert asked_offsets([tokyo, tokyo], users, at) == [9, 9, 9, 9]
    assert asked_offsets([tokyo, boston], users, "2012-04-13T18:00+02:00") == [2, 2, 2, 2]


def test_exported_events_keep_their_offsets(tmp_path):
    times = ["2012-04-01T10:00+05:45", "2012-04-01T10:00-04:00"]
    events = ww.read({"user": ["a", "b"], "item": ["x", "y"], "time": times})
    events.to_polars().write_csv(tmp_path / "log.csv")
    for source in (events.to_polars(), events.to_polars().to_pandas(), tmp_path / "log.csv"):
        for again in (ww.read(source), read_more(source, Layout({"time": "at"}, zone="UTC"))):
            assert again.to_polars().equals(events.to_polars())
    assert read(["2012-04-13T18:00:09Z"] * 2, extra={"offset": [7, 8]}) == [(INSTANT, 0)] * 2


@pytest.mark.parametrize(
    ("time_format", "written", "offset"),
    [
        ("%d/%b/%Y:%H:%M:%S %z", "13/Apr/2012:14:00:09 -0400", -4 * HOUR),
        ("%Y-%d-%m %H:%M:%S,%f", "2012-13-04 18:00:09,000", 0),
        ("%H.%M.%S %y%m%d", "18.00.09 120413", 0),
        ("us", "1334340009000000", 0),
    ],
)
def test_a_given_format(time_format, written, offset):
    assert read([written], time_format=time_format) == [(INSTANT, offset)]
    for at in (written, "2012-04-13T18:00:09Z"):
        assert request_time(at, None, Layout(time_format=time_format), 0)[0] == INSTANT


def test_a_given_unit_and_formats_that_do_not_fit():
    assert read([20000], time_format="ms") == [(20 * 10**9, 0)]
    for time_format, message in {
        "%d.%m.%Y": "row 1.*does not fit",
        "DD.MM": "neither",
        "%F %Z": "--tz",
    }.items():
        with pytest.raises(ww.WhenwhereError, match=message):
            read(["2012-04-13"], time_format=time_format)


def test_the_machines_own_zone_is_no_zone():
    with pytest.raises(ww.WhenwhereError, match="neither a time zone"):
        read(["2012-04-13"], tz="localtime")
    with pytest.raises(ww.WhenwhereError, match="Unknown time zone"):
        request_time("2012-04-13", "localtime", Layout(), 0)
