"""Demonstrations as a table: text, Parquet or a pickled DataFrame, zipped or not."""

from mairl.data.contents import Content
from mairl.data.tables import Table


def recognises(content: Content) -> bool:
    return content.table is not None


def read(content: Content) -> Table:
    assert content.table is not None
    return content.table
