"""Knowledge: documents, their passages, and two indexes that are derived from those.

It is no user's, so `user_id` is always ''. A document's `id` is a hash of its name, source and
content, so it stands for one version. A `scope` is a hash of a name and one audience: a search
reads only its caller's scopes, so what others may read neither shows in it nor ranks it.
"""

TABLES = (
    "knowledge_bases",
    "knowledge_documents",
    "knowledge_audiences",
    "knowledge_passages",
    "knowledge_postings",
    "knowledge_terms",
    "knowledge_vectors",
)


def statements(dialect: str) -> list[str]:
    """The SQL that creates the tables."""
    blob, clustered = ("BLOB", " WITHOUT ROWID") if dialect == "sqlite" else ("BYTEA", "")
    return [
        # Every write locks its base's row first, and gives it a new `version`.
        """CREATE TABLE knowledge_bases (
            user_id TEXT NOT NULL DEFAULT '',
            name TEXT NOT NULL,
            version TEXT NOT NULL,
            PRIMARY KEY (user_id, name)
        )""",
        # `digest` is that of the file as it was last read, and `problem` what was wrong with it.
        # It is NULL for a document that is not from a file. `length` is in terms.
        """CREATE TABLE knowledge_documents (
            user_id TEXT NOT NULL DEFAULT '',
            name TEXT NOT NULL,
            source TEXT NOT NULL,
            id BIGINT NOT NULL,
            digest TEXT,
            problem TEXT,
            title TEXT NOT NULL,
            url TEXT,
            restricted INTEGER NOT NULL,
            passages INTEGER NOT NULL,
            length BIGINT NOT NULL,
            PRIMARY KEY (user_id, name, source)
        )""",
        "CREATE INDEX knowledge_documents_by_id ON knowledge_documents (id)",
        f"""CREATE TABLE knowledge_audiences (
            user_id TEXT NOT NULL DEFAULT '',
            document BIGINT NOT NULL,
            scope BIGINT NOT NULL,
            PRIMARY KEY (document, scope, user_id)
        ){clustered}""",
        # `terms` are those of the title, the heading and the text, in order.
        """CREATE TABLE knowledge_passages (
            user_id TEXT NOT NULL DEFAULT '',
            document BIGINT NOT NULL,
            position INTEGER NOT NULL,
            heading TEXT,
            page INTEGER,
            terms TEXT NOT NULL,
            text TEXT NOT NULL,
            PRIMARY KEY (document, position, user_id)
        )""",
        # In order of `impact`, so that a search can read just a common term's best passages.
        f"""CREATE TABLE knowledge_postings (
            user_id TEXT NOT NULL DEFAULT '',
            scope BIGINT NOT NULL,
            term TEXT NOT NULL,
            impact INTEGER NOT NULL,
            document BIGINT NOT NULL,
            position INTEGER NOT NULL,
            times INTEGER NOT NULL,
            PRIMARY KEY (scope, term, impact, document, position, user_id)
        ){clustered}""",
        "CREATE INDEX knowledge_postings_by_document ON knowledge_postings (document)",
        # How many passages and documents hold a term. The term '' has the scope's totals.
        f"""CREATE TABLE knowledge_terms (
            user_id TEXT NOT NULL DEFAULT '',
            scope BIGINT NOT NULL,
            term TEXT NOT NULL,
            passages BIGINT NOT NULL,
            documents BIGINT NOT NULL,
            length BIGINT NOT NULL,
            PRIMARY KEY (scope, term, user_id)
        ){clustered}""",
        # `space` names the embedder, so that vectors of different models are never compared.
        f"""CREATE TABLE knowledge_vectors (
            user_id TEXT NOT NULL DEFAULT '',
            document BIGINT NOT NULL,
            space TEXT NOT NULL,
            position INTEGER NOT NULL,
            sketch {blob} NOT NULL,
            vector {blob} NOT NULL,
            PRIMARY KEY (document, space, position, user_id)
        )""",
    ]
