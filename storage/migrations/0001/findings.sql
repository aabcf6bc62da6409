-- A scan writes its rows a generation ahead, where nobody sees them, and is published by raising `generation`.
CREATE TABLE sources (
    name TEXT PRIMARY KEY REFERENCES automations (name),
    generation INTEGER NOT NULL DEFAULT 0,
    writer INTEGER,                     -- the run that is writing the next generation
    scanned_by INTEGER,                 -- the run of the last good scan
    scanned_at REAL,
    failure TEXT                        -- why the latest scan failed, if it did
);

CREATE TABLE scans (
    source TEXT NOT NULL REFERENCES sources (name),
    generation INTEGER NOT NULL,
    tally TEXT NOT NULL,                -- JSON
    sample TEXT NOT NULL,               -- JSON Lines: items that no detector matched, to try new ones on
    PRIMARY KEY (source, generation)
);

CREATE TABLE findings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT NOT NULL REFERENCES sources (name),
    key TEXT NOT NULL,
    born INTEGER NOT NULL,              -- the first generation that has this row
    died INTEGER,                       -- the first that does not
    gone INTEGER NOT NULL,
    change TEXT NOT NULL CHECK (change IN ('new', 'changed', 'gone')),
    revision INTEGER NOT NULL,          -- the generation of that change
    detectors TEXT NOT NULL,            -- names, each between spaces
    compared TEXT NOT NULL,             -- a digest of what counts as a change
    whole TEXT NOT NULL,                -- a digest of the item
    first_seen REAL NOT NULL,
    changed_at REAL NOT NULL,
    item TEXT NOT NULL,                 -- JSON
    CHECK ((gone = 1) = (change = 'gone'))
);
CREATE UNIQUE INDEX findings_by_key ON findings (source, key, born);
CREATE INDEX findings_in_order ON findings (source, gone, id);
CREATE INDEX findings_by_detectors ON findings (source, gone, detectors, id);
CREATE INDEX findings_by_birth ON findings (source, born, change, id);
CREATE INDEX findings_dead ON findings (source, died) WHERE died IS NOT NULL;

-- What agents have set. The file's own detectors are in the source's definition.
CREATE TABLE detectors (
    source TEXT NOT NULL REFERENCES automations (name),
    name TEXT NOT NULL,
    condition TEXT NOT NULL,
    overrides TEXT,                     -- what the file said then. Once it says something else, the file wins
    set_by TEXT NOT NULL,
    set_at REAL NOT NULL,
    PRIMARY KEY (source, name)
);

-- What is observe-only. The empty detector stands for the whole source.
CREATE TABLE observed (
    source TEXT NOT NULL REFERENCES automations (name),
    detector TEXT NOT NULL,
    PRIMARY KEY (source, detector)
);

-- The unfinished runs that work on findings.
CREATE TABLE cycles (
    run INTEGER PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    follower TEXT NOT NULL,
    free_from INTEGER NOT NULL,         -- where the search for unhandled findings goes on
    guarded_from INTEGER NOT NULL,      -- the same, for those that are observe-only
    batch TEXT                          -- JSON Lines, once it is reserved
);
CREATE INDEX cycles_by_follower ON cycles (follower);

-- The revisions that a follower has handled, or that one of its runs has reserved.
CREATE TABLE handled (
    source TEXT NOT NULL,
    key TEXT NOT NULL,
    revision INTEGER NOT NULL,
    follower TEXT NOT NULL,
    observing INTEGER NOT NULL,
    reserved_by INTEGER,
    PRIMARY KEY (source, key, revision, follower, observing)
);
CREATE INDEX handled_reserved ON handled (reserved_by) WHERE reserved_by IS NOT NULL;
