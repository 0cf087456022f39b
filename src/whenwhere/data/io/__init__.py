"""Reading files and tables into events, and writing tables of results."""
