"""Arrays, compiling, threads, files and notes. Nothing here knows about recommending."""
