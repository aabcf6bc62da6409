-- Both tables stay empty on one machine.

-- Keeps this cluster's task queues and workflows apart from another's in the same Temporal namespace.
CREATE TABLE cluster (
    name TEXT PRIMARY KEY
);

-- Which worker took a run's latest attempt. No attempt is taken twice, however often Temporal delivers it.
CREATE TABLE placements (
    run_id INTEGER PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    attempt INTEGER NOT NULL,
    worker TEXT NOT NULL
);
