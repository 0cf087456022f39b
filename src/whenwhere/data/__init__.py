"""From files and tables to coded events."""
