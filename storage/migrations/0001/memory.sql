-- An entry is never rewritten or deleted, so whatever was replaced or forgotten can be restored.
CREATE TABLE memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('directive', 'overview', 'glossary', 'decision', 'note')),
    author TEXT NOT NULL,
    run INTEGER,
    created_at REAL NOT NULL,
    forgotten INTEGER NOT NULL DEFAULT 0,
    forgotten_at REAL,
    forgotten_by TEXT,
    forgotten_in INTEGER,               -- a run
    digest TEXT NOT NULL,
    words TEXT NOT NULL,                -- each between spaces
    text TEXT NOT NULL,
    CHECK ((forgotten = 1) = (forgotten_at IS NOT NULL)),
    CHECK (kind <> 'directive' OR (run IS NULL AND forgotten_in IS NULL))
);
CREATE INDEX memories_in_order ON memories (project, forgotten, id);
CREATE INDEX memories_by_kind ON memories (project, forgotten, kind, id);
CREATE INDEX memories_forgotten_in ON memories (forgotten_in) WHERE forgotten_in IS NOT NULL;
CREATE UNIQUE INDEX memories_once ON memories (project, kind, digest) WHERE forgotten = 0;
CREATE UNIQUE INDEX memories_overview ON memories (project) WHERE forgotten = 0 AND kind = 'overview';

-- How often a project's memory has changed, the dream's own changes aside, and how many of those a dream has seen.
CREATE TABLE dreams (
    project TEXT PRIMARY KEY,
    changes INTEGER NOT NULL,
    dreaming INTEGER NOT NULL DEFAULT 0,
    dreamt INTEGER NOT NULL DEFAULT 0,
    dreamt_observing INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE briefs (
    project TEXT NOT NULL,
    version INTEGER NOT NULL,
    at REAL NOT NULL,
    body TEXT NOT NULL,                 -- JSON
    PRIMARY KEY (project, version)
);
