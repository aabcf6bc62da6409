-- Automations and settings as JSON, by hash, with ${NAME} unresolved.
CREATE TABLE definitions (
    hash TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE instance (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    settings TEXT NOT NULL REFERENCES definitions (hash)
);

CREATE TABLE automations (
    name TEXT PRIMARY KEY,
    definition TEXT NOT NULL REFERENCES definitions (hash),
    exposed INTEGER NOT NULL,
    scans INTEGER NOT NULL,
    search TEXT NOT NULL,               -- name and description, case-folded
    paused_in_file INTEGER NOT NULL,
    paused_by TEXT CHECK (paused_by IN ('command', 'breaker')),
    removed_at REAL,
    grace_until REAL,                   -- once removed: when its unfinished runs are cancelled
    timetable TEXT,                     -- the schedule that next_due came from
    next_due REAL,
    planned_at REAL,
    queued INTEGER NOT NULL DEFAULT 0 CHECK (queued >= 0),
    failures INTEGER NOT NULL DEFAULT 0,
    offline_since REAL,
    offline_until REAL,
    last_run INTEGER
);
CREATE INDEX automations_scanning ON automations (name) WHERE scans = 1;
CREATE INDEX automations_due ON automations (next_due) WHERE next_due IS NOT NULL;
CREATE INDEX automations_in_grace ON automations (grace_until) WHERE grace_until IS NOT NULL;

-- Which automations start a run when another counts.
CREATE TABLE chains (
    source TEXT NOT NULL,
    follower TEXT NOT NULL REFERENCES automations (name),
    PRIMARY KEY (source, follower)
);
CREATE INDEX chains_by_follower ON chains (follower);

-- What the last automatic run that counted saw. Observe-only runs keep marks of their own.
CREATE TABLE marks (
    automation TEXT NOT NULL REFERENCES automations (name),
    observing INTEGER NOT NULL,
    last_success REAL NOT NULL,
    baseline TEXT,
    PRIMARY KEY (automation, observing)
);
