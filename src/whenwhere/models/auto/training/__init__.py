"""Learning `auto`'s rankers from past requests. Serving imports nothing from here."""
