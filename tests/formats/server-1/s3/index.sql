BEGIN TRANSACTION;
CREATE TABLE buckets (name TEXT PRIMARY KEY, created_at REAL NOT NULL);
INSERT INTO "buckets" VALUES('bucket',1.79823060518562555308e+09);
CREATE TABLE objects (
        bucket TEXT NOT NULL, key BLOB NOT NULL, content TEXT NOT NULL, size INTEGER NOT NULL, etag TEXT NOT NULL,
        modified_at REAL NOT NULL, headers TEXT NOT NULL, PRIMARY KEY (bucket, key)
    ) WITHOUT ROWID;
INSERT INTO "objects" VALUES('bucket',X'612FC3A9','85808aac197141afc921ecd07c4eecac',5,'"649c727626d5a242b871347db6558c50"',1.79823060519688320167e+09,'{"x-amz-meta-by": "me"}');
CREATE TABLE parts (
        content TEXT NOT NULL, number INTEGER NOT NULL, file TEXT NOT NULL UNIQUE, size INTEGER NOT NULL,
        md5 TEXT NOT NULL, PRIMARY KEY (content, number)
    ) WITHOUT ROWID
    ;
INSERT INTO "parts" VALUES('85808aac197141afc921ecd07c4eecac',1,'85808aac197141afc921ecd07c4eecac',5,'649c727626d5a242b871347db6558c50');
CREATE TABLE uploads (
        content TEXT PRIMARY KEY, bucket TEXT NOT NULL, key BLOB NOT NULL, began_at REAL NOT NULL, headers TEXT NOT NULL
    );
COMMIT;
PRAGMA user_version = 1;
