"""The model file, the journal, and how sources of events are merged."""
