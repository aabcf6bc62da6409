-- Whoever has been let in: a key, a person or an OAuth connection. Rows stay, so that an id never changes hands.
CREATE TABLE grants (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL CHECK (kind IN ('key', 'person', 'oauth')),
    name TEXT NOT NULL,
    folded_name TEXT NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('admin', 'member', 'assistant')),
    agents TEXT,                        -- names, joined by commas. Null: every exposed automation
    granted_by TEXT NOT NULL,
    created_at REAL NOT NULL,
    used_at REAL,
    ends_at REAL,                       -- when it lapses unless renewed
    ended INTEGER NOT NULL DEFAULT 0,
    client TEXT,
    audience TEXT,
    CHECK ((kind = 'person') = (role <> 'assistant')),
    CHECK ((kind = 'oauth') = (client IS NOT NULL AND audience IS NOT NULL))
);
CREATE UNIQUE INDEX grants_named ON grants (folded_name) WHERE ended = 0;

-- Every secret that stands for a grant, by its SHA-256.
CREATE TABLE tokens (
    hash TEXT PRIMARY KEY,
    purpose TEXT NOT NULL CHECK (purpose IN ('key', 'link', 'session', 'consent', 'code', 'access', 'refresh')),
    holder INTEGER NOT NULL REFERENCES grants (id),
    expires_at REAL,
    spent INTEGER NOT NULL DEFAULT 0,   -- kept after its one use, so that a second is noticed
    terms TEXT NOT NULL
);
CREATE INDEX tokens_held ON tokens (holder);
CREATE INDEX tokens_expiring ON tokens (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE oauth_clients (
    id TEXT PRIMARY KEY,
    metadata TEXT NOT NULL,
    expires_at REAL                     -- null once an admin has approved it
);
CREATE INDEX oauth_clients_unapproved ON oauth_clients (expires_at) WHERE expires_at IS NOT NULL;
