-- The secret part of each webhook's URL. It is kept in the clear, since the owner may ask for the URL again.
CREATE TABLE hooks (
    automation TEXT PRIMARY KEY REFERENCES automations (name),
    token TEXT NOT NULL UNIQUE
);

-- Every authentic delivery. Runs are pruned on their own, so no foreign key names one.
CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    automation TEXT NOT NULL REFERENCES automations (name),
    received_at REAL NOT NULL,
    verdict TEXT NOT NULL CHECK (verdict IN ('accepted', 'duplicate', 'ignored', 'refused')),
    reason TEXT,
    message TEXT,
    event TEXT,
    key TEXT,                           -- what its duplicates have in common
    run_id INTEGER,
    replay_id INTEGER,                  -- the run of its latest replay
    headers TEXT NOT NULL,
    body TEXT,                          -- null if it is its run's input. Last, so that listings do not read through it
    CHECK ((run_id IS NOT NULL) = (verdict IN ('accepted', 'duplicate')))
);
CREATE INDEX deliveries_by_automation ON deliveries (automation, id);

-- The keys of accepted deliveries. They may outlive the log.
CREATE TABLE claims (
    automation TEXT NOT NULL,
    key TEXT NOT NULL,
    run_id INTEGER NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (automation, key)
);
CREATE INDEX claims_by_age ON claims (at);
