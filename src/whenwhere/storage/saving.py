"""Loading a model with its journal, and saving one over another without losing a change."""

import json
import os
from collections.abc import Iterable

from whenwhere.data.coding import Coding
from whenwhere.data.events import Names
from whenwhere.data.history import History
from whenwhere.data.layout import Layout
from whenwhere.data.log import Catalogue
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.errors import WhenwhereError
from whenwhere.inference.scorers.counting import Popularity
from whenwhere.storage.fitted import Fitted
from whenwhere.storage.following import catch_up, share_tombstones
from whenwhere.storage.header import Version, check_replaceable, header_of, is_model_file
from whenwhere.storage.holdings import Holdings
from whenwhere.storage.journal import Journal, JournalError
from whenwhere.storage.journals import Location, address_path, journal_at, journal_path, opened
from whenwhere.storage.record import Record
from whenwhere.storage.relations import is_related, relate, unrelated
from whenwhere.storage.rows import as_log
from whenwhere.storage.tombstones import Tombstones
from whenwhere.util.files import lock_for, remove_drafts, replacing
from whenwhere.util.notes import say


def belongs(holdings: Holdings, journal: Journal) -> bool:
    links = holdings.record.released | holdings.record.links
    if journal.name in links:
        return True
    return is_related(journal, links, holdings.history.everything(), holdings.names.items)


def introduce(holdings: Holdings, journal: Journal) -> None:
    links = holdings.record.released | holdings.record.links
    relate(journal, links, holdings.history.everything(), holdings.names.items)


def load(path: Location, journal: Journal | None) -> tuple[Holdings, int]:
    """The model with all of the journal's entries, and how many its file lacked."""
    holdings = Holdings(Fitted.load(path))
    if journal is None:
        return holdings, 0
    journal.check_whole()
    if not belongs(holdings, journal):
        raise unrelated(journal, path)
    return holdings, catch_up(holdings, journal).entries


def record_of(journal: Journal, contexts: Iterable[str]) -> Record:
    """What a journal holds when its model is not at hand."""
    names = Names(Vocabulary(), Vocabulary(), {name: Vocabulary() for name in contexts})
    coding = Coding(names, Layout(), {"user": [], "item": []}, uses_context=True, timed=True)
    scorer = Popularity()
    scorer.attach(History(as_log(Record.empty(names).ledger.rows), Catalogue.bare(0, 0)))
    holdings = Holdings(Fitted("popular", {}, coding, scorer, repeats=True))
    journal.check_whole()
    catch_up(holdings, journal)
    return holdings.record


def forgettings_at(path: Location, journal: Journal | None) -> Record:
    """What a fresh start keeps of a model and its journal, even if they do not fit together."""
    record = Record.empty(Names(Vocabulary(), Vocabulary(), {}))
    if is_model_file(path):
        record.versions = {header_of(path).get("crc32", "")}
        try:
            earlier = Fitted.load(path).record
        except WhenwhereError:
            say(f"{path} cannot be read, so forget again the users whom no journal remembers.")
        else:
            record.carry_tombstones(earlier)
    if journal is not None:
        about = journal.about()
        record.links[journal.name] = [about.head, 0]
        stored = Record(record.names, record.ledger, tombstones=Tombstones(journal.tombstones()))
        record.carry_tombstones(stored)
        record.clock = max(record.clock, about.clock)
    return record


def save(
    holdings: Holdings, path: Location, journal: Journal | None, fresh: bool = False
) -> Version:
    """Write the model, once it has taken in every change that the file and its journal hold."""
    record = holdings.record
    with lock_for(path), holdings.lock:
        check_replaceable(path)
        if fresh:
            holdings.carry(forgettings_at(path, journal), path)
        elif not is_model_file(path):
            if journal is not None and not belongs(holdings, journal):
                raise unrelated(journal, "this one")
        elif header_of(path).get("crc32") not in record.versions or _is_stranger(record, journal):
            other = load(path, journal)[0].record
            if not record.since:
                other.check_related(holdings.names.items, path)
            holdings.carry(other, path)
        if journal is not None:
            share_tombstones(holdings, journal)
            catch_up(holdings, journal)
        remove_drafts(path)
        version = holdings.fitted.save(path)
        was_new, record.versions, record.since, record.is_new = record.is_new, {version}, 0, False
        if journal is not None and was_new:
            try:
                introduce(holdings, journal)
                journal.prune(record.link(journal.name)[0])
            except JournalError as error:
                say(f"The model is saved, and its journal is left to prune next time. {error}")
    return version


def _is_stranger(record: Record, journal: Journal | None) -> bool:
    """Whether the journal has appeared since the model was loaded."""
    return journal is not None and journal.name not in record.links


def use_shared_journal(path: Location, url: str) -> None:
    """Make this database the model's journal, after moving any earlier journal into the model."""
    with journal_at(url, create=True) as shared, lock_for(path):
        address = json.dumps(vars(shared)["address"]).encode()
        if address_path(path).exists() and address_path(path).read_bytes() == address:
            return
        if is_model_file(path):
            holdings = _with_earlier_journal(path)
            if not belongs(holdings, shared):
                raise unrelated(shared, path)
            if holdings.record.links:
                holdings.fitted.save(path)
            introduce(holdings, shared)
        elif journal_path(path).exists():
            raise JournalError(f"{journal_path(path)} has no model. Fit one, or move it away.")
        with replacing(address_path(path)) as file:
            file.write(address)
        if journal_path(path).exists():
            os.unlink(journal_path(path))
            say(f"Moved the changes in {journal_path(path)} into {path}.")


def _with_earlier_journal(path: Location) -> Holdings:
    try:
        with opened(path) as earlier:
            return load(path, earlier)[0]
    except JournalError as error:
        if not address_path(path).exists():
            raise
        say(f"{error} The model goes on with the new journal.")  # the database may have moved
        return load(path, None)[0]
