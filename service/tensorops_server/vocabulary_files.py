"""Vocabularies as they are stored. docs/vocabularies.md describes the format."""

FORMAT_KEY = b"tensorops.format"
FORMAT_VERSION = 1
VALUE_COLUMN = "value"
COUNT_COLUMN = "count"
