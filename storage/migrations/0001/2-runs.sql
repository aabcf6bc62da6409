CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    automation TEXT NOT NULL REFERENCES automations (name),
    definition TEXT NOT NULL,
    trigger TEXT NOT NULL CHECK (trigger IN ('manual', 'schedule', 'webhook', 'after')),
    started_by TEXT NOT NULL,
    caller TEXT,                        -- null for an automatic run
    dry_run INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    created_at REAL NOT NULL,
    deadline REAL,                      -- to start by, or to be answered by
    occurrence REAL,
    issue INTEGER,
    status TEXT NOT NULL
        CHECK (status IN ('queued', 'running', 'awaiting_input', 'succeeded', 'failed', 'skipped', 'cancelled')),
    attempt INTEGER NOT NULL DEFAULT 0,
    stalls INTEGER NOT NULL DEFAULT 0,  -- resumptions since the last finished step
    begun INTEGER NOT NULL DEFAULT 0,
    alone INTEGER NOT NULL DEFAULT 1,
    observing INTEGER NOT NULL DEFAULT 0,
    cancelled_by TEXT,
    outcome TEXT
        CHECK (outcome IN ('done', 'nothing_found', 'needs_decision', 'unreported', 'source_unreachable', 'failed')),
    reason TEXT,
    message TEXT,
    started_at REAL,
    finished_at REAL,
    steps INTEGER NOT NULL DEFAULT 0,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    usd REAL DEFAULT 0,                 -- null when a price is unknown
    seconds REAL NOT NULL DEFAULT 0,    -- of the time budget
    CHECK ((finished_at IS NULL) = (status IN ('queued', 'running', 'awaiting_input')))
);
CREATE UNIQUE INDEX runs_occurrence ON runs (automation, occurrence) WHERE occurrence IS NOT NULL;
CREATE UNIQUE INDEX runs_alone ON runs (automation) WHERE status = 'running' AND alone = 1;
CREATE INDEX runs_queued ON runs (automation, priority, id) WHERE status = 'queued';
CREATE INDEX runs_deadline ON runs (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX runs_by_automation ON runs (automation, id);
CREATE INDEX runs_by_status ON runs (status, id);
CREATE INDEX runs_by_automation_and_status ON runs (automation, status, id);
CREATE INDEX runs_by_issue ON runs (issue, id) WHERE issue IS NOT NULL;

-- Kept apart from the run, whose row is rewritten at every step.
CREATE TABLE run_texts (
    run_id INTEGER NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    name TEXT NOT NULL CHECK (name IN ('context', 'input', 'output')),
    text TEXT NOT NULL,
    PRIMARY KEY (run_id, name)
);

CREATE TABLE steps (
    run_id INTEGER NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    number INTEGER NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('instructions', 'message', 'turn', 'call', 'finish', 'filter', 'event')),
    agent TEXT,
    at REAL NOT NULL,
    seconds REAL NOT NULL,
    tool TEXT,
    call_id TEXT,
    effect TEXT,
    decision TEXT CHECK (decision IN (
        'waiting', 'approved', 'started', 'applied', 'proposed', 'blocked', 'denied', 'failed', 'unknown'
    )),
    decided_by TEXT,
    outcome TEXT,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    usd REAL,
    rationale TEXT,
    arguments TEXT,
    text TEXT NOT NULL,
    message TEXT,                       -- a turn, as its provider needs it back
    PRIMARY KEY (run_id, number)
);

-- The automations that may have a run to start, in the order of their turns.
CREATE TABLE lanes (
    turn INTEGER PRIMARY KEY,
    automation TEXT NOT NULL UNIQUE,
    priority INTEGER NOT NULL,
    asleep_until REAL
);
CREATE INDEX lanes_awake ON lanes (priority, turn) WHERE asleep_until IS NULL;
CREATE INDEX lanes_asleep ON lanes (asleep_until) WHERE asleep_until IS NOT NULL;

-- Model spend in five-minute periods. The empty name holds the whole instance's.
CREATE TABLE spend (
    automation TEXT NOT NULL,
    period REAL NOT NULL,
    tokens INTEGER NOT NULL,
    usd REAL NOT NULL,
    PRIMARY KEY (automation, period)
);

-- Requests that made a change, so that one sent again makes none.
CREATE TABLE requests (
    caller TEXT NOT NULL,
    key TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    result INTEGER NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (caller, key)
);
