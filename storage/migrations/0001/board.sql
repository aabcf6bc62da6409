-- Issues outlive their runs, which keep_runs prunes, so no key here points at a run.
CREATE TABLE issues (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    project TEXT NOT NULL,
    automation TEXT NOT NULL REFERENCES automations (name),
    definition TEXT NOT NULL REFERENCES definitions (hash),  -- holds the contract that the work was done under
    kind TEXT NOT NULL CHECK (kind IN ('task', 'inquiry', 'case')),
    key TEXT,                           -- null for the issue of a run
    title TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('todo', 'in_progress', 'in_review', 'blocked', 'done', 'cancelled')),
    reviewer TEXT,
    observe_only INTEGER NOT NULL DEFAULT 0,
    dismissed INTEGER NOT NULL DEFAULT 0,  -- a person cancelled it, so its key is never opened again
    failure TEXT,                       -- a fingerprint of what blocks it
    repeats INTEGER NOT NULL DEFAULT 0, -- how many issues were closed as its duplicates
    duplicate_of INTEGER REFERENCES issues (number),
    comments INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    CHECK (dismissed = 0 OR status = 'cancelled'),
    CHECK (failure IS NULL OR status = 'blocked')
);
CREATE INDEX issues_by_status ON issues (status, number);
CREATE INDEX issues_by_automation ON issues (automation, number);
CREATE INDEX issues_by_project ON issues (project, number);
CREATE INDEX issues_by_kind ON issues (kind, number);
CREATE INDEX issues_by_age ON issues (created_at);
CREATE INDEX issues_by_failure ON issues (failure) WHERE failure IS NOT NULL;
CREATE INDEX issues_dismissed ON issues (project, key) WHERE key IS NOT NULL AND dismissed = 1;
CREATE UNIQUE INDEX issues_keyed ON issues (project, key) WHERE key IS NOT NULL AND status NOT IN ('done', 'cancelled');

CREATE TABLE comments (
    issue INTEGER NOT NULL REFERENCES issues (number),
    position INTEGER NOT NULL,          -- from 1
    author TEXT NOT NULL,
    voice TEXT NOT NULL CHECK (voice IN ('person', 'assistant', 'agent', 'watchbill')),
    automation TEXT,                    -- whose run wrote it
    run INTEGER,                        -- the run that wrote it, or that it started
    at REAL NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (issue, position)
);
CREATE INDEX comments_following_up ON comments (run) WHERE run IS NOT NULL AND automation IS NULL;

CREATE TABLE evidence (
    issue INTEGER NOT NULL REFERENCES issues (number),
    sort TEXT NOT NULL CHECK (sort IN ('finding', 'hypothesis')),
    text TEXT NOT NULL,                 -- a finding is source/key
    position INTEGER NOT NULL,
    PRIMARY KEY (issue, sort, text)
);

-- Counting the issues themselves would grow with the board.
CREATE TABLE issue_counts (
    status TEXT NOT NULL,
    automation TEXT NOT NULL,
    project TEXT NOT NULL,
    issues INTEGER NOT NULL,
    PRIMARY KEY (status, automation, project)
) WITHOUT ROWID;

CREATE TABLE issue_words (
    word TEXT NOT NULL,
    issue INTEGER NOT NULL,
    guest TEXT NOT NULL,                -- the automation that it came from, or empty if that is the issue's own
    PRIMARY KEY (word, issue, guest)
) WITHOUT ROWID;
