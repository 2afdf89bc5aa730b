"""The feature sets of a folder, which come and go while a server runs."""
