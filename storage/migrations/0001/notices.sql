-- The outbox. A notice names its channel, whose URL is a secret and is looked up when the notice leaves.
CREATE TABLE notices (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    automation TEXT NOT NULL,
    run INTEGER,
    subject TEXT,                       -- what must not be told twice in a day
    tone TEXT NOT NULL CHECK (tone IN ('info', 'success', 'warning', 'failure')),
    title TEXT NOT NULL,
    path TEXT NOT NULL,                 -- of its page in the console
    status TEXT NOT NULL CHECK (status IN ('pending', 'sent', 'failed')),
    attempts INTEGER NOT NULL DEFAULT 0,
    error TEXT,                         -- of the latest attempt
    created_at REAL NOT NULL,
    due_at REAL,
    settled_at REAL,
    body TEXT NOT NULL,
    CHECK ((status = 'pending') = (due_at IS NOT NULL))
);
CREATE INDEX notices_due ON notices (channel, due_at, id) WHERE due_at IS NOT NULL;
CREATE INDEX notices_troubled ON notices (channel, status, id) WHERE error IS NOT NULL;
CREATE INDEX notices_settled ON notices (settled_at) WHERE settled_at IS NOT NULL;
CREATE INDEX notices_by_subject ON notices (subject, created_at) WHERE subject IS NOT NULL;
CREATE INDEX notices_by_run ON notices (run) WHERE run IS NOT NULL;

-- Runs in a row that failed or were skipped.
CREATE TABLE streaks (
    automation TEXT PRIMARY KEY,
    length INTEGER NOT NULL,
    told_at REAL
);
