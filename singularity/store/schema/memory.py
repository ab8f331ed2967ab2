"""What is derived from the wiki's files, to search them. All of it can be built again."""

from sqlalchemy import Column, Index, Integer, LargeBinary, Table, Text

from singularity.store.schema.base import metadata, required, serial_id

pages = Table(
    "pages",
    metadata,
    Column("path", Text, primary_key=True),  # within the wiki
    required("area", Text),  # its scope's folder; empty for the public scope
    required("name", Text),  # within the area, without the suffix
    required("folded_name", Text),
    required("title", Text),
    required("stamp", Text),  # changes whenever the file does
    required("digest", Text),
    Index("pages_name", "area", "folded_name"),
)

passages = Table(
    "passages",
    metadata,
    serial_id(),
    required("area", Text),
    required("path", Text),
    required("name", Text),
    required("digest", Text),  # of the heading and the text
    required("refusals", Integer, server_default="0"),  # by the embeddings endpoint
    required("heading", Text),
    required("text", Text),
    Index("passages_path", "path"),
    Index("passages_digest", "digest", "area"),
    Index("passages_area", "id", "area"),  # lets a search check scopes without reading the texts
)

embeddings = Table(
    "embeddings",
    metadata,
    serial_id(),
    required("model", Text),
    required("digest", Text),
    required("vector", LargeBinary),  # float32, of length 1
    Index("embeddings_content", "digest", "model", unique=True),
    sqlite_autoincrement=True,  # readers keep their place by id
)

# The migration also makes `passage_words`, the full-text index of `store.search`, keyed by passage id.
