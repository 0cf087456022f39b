from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import whenwhere as ww
from whenwhere.data.io.clock import request_time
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
        ([79990, 79999], 80001, "2119-01-12"),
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
