-- A study of format 1, as SQL. The texts are made up and the answers are simulated.
PRAGMA application_id = 1415006297;
PRAGMA user_version = 1;
CREATE TABLE study (kind TEXT NOT NULL, question TEXT NOT NULL, seed INTEGER NOT NULL);
CREATE TABLE methods (method INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, kept REAL NOT NULL);
CREATE TABLE readers (reader INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, secret TEXT NOT NULL UNIQUE);
CREATE TABLE cases (
    number INTEGER PRIMARY KEY, row INTEGER NOT NULL, id TEXT, class TEXT NOT NULL,
    shown TEXT NOT NULL, marks TEXT NOT NULL, image BLOB
);
CREATE TABLE trials (
    reader INTEGER NOT NULL, page INTEGER NOT NULL, number INTEGER NOT NULL, repeat INTEGER NOT NULL,
    methods TEXT NOT NULL, PRIMARY KEY (reader, page)
);
CREATE TABLE answers (
    reader INTEGER NOT NULL, page INTEGER NOT NULL, revision INTEGER NOT NULL, ranks TEXT NOT NULL,
    none_adequate INTEGER NOT NULL, seconds REAL NOT NULL,
    saved TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')), PRIMARY KEY (reader, page, revision)
);
INSERT INTO study VALUES ('text', 'Which highlight shows the opinion?', 0);
INSERT INTO methods VALUES (0, 'adjective', 0.25), (1, 'first word', 0.25);
INSERT INTO readers VALUES
    (0, 'simulated-1', '11111111111111111111111111111111'), (1, 'simulated-2', '22222222222222222222222222222222');
INSERT INTO cases VALUES
    (0, 7, 'r7', 'bad', '{"text": "Our soup was cold"}', '[[[13, 17]], [[0, 3]]]', NULL),
    (1, 9, 'r9', 'good', '{"text": "The bread was warm"}', '[[[14, 18]], [[0, 3]]]', NULL);
INSERT INTO trials VALUES (0, 1, 1, 0, '[0, 1]'), (0, 2, 0, 0, '[1, 0]'), (1, 1, 0, 0, '[0, 1]'), (1, 2, 1, 0, '[1, 0]');
INSERT INTO answers VALUES
    (0, 1, 1, '[2, 1]', 0, 4.0, '2026-01-01T09:00:00Z'), (0, 1, 2, '[1, 2]', 0, 2.0, '2026-01-01T09:00:10Z'),
    (0, 2, 1, '[2, 1]', 0, 5.0, '2026-01-01T09:00:20Z'), (1, 1, 1, 'null', 1, 3.0, '2026-01-02T09:00:00Z');
