BEGIN TRANSACTION;
CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE COLLATE NOCASE,
        spec TEXT NOT NULL,
        resolution TEXT NOT NULL,
        phase TEXT NOT NULL,
        stop_request INTEGER NOT NULL DEFAULT 0,
        created_at REAL NOT NULL,
        ended_at REAL,
        facts TEXT NOT NULL DEFAULT '{}'
    );
INSERT INTO "jobs" VALUES(1,'kept','{"entry_point":"train.py","name":"kept","source_dir":"/home/user/project","python":"/usr/bin/python3","hyperparameters":{"epochs":2},"metrics":{"loss":"loss=(\\S+)"},"channels":{"train":{"source":"/home/user/project/data"}}}','{"entry_kind":"script","environment":{"python":"/usr/bin/python3","inherit":true,"framework":null,"gpu":false,"requirements":[],"provided":["sagemaker-containers","sagemaker-mxnet-training","sagemaker-training"]},"gpus_per_host":0}','Failed',0,1.79819448631938385964e+09,1.79819448643626427645e+09,'{"supervisor_pid":13482,"private":true,"started_at":1798194486.4005325,"environment":"/home/user/cache/environments/python-3.11-13ba0c0f645b664d395c","failures":[{"kind":"script","message":"ValueError: on purpose","at":1798194486.415037,"host":"algo-1","rank":0,"exit_code":1,"last_lines":"Traceback (most recent call last):\n  File \"/opt/ml/code/train.py\", line 4, in <module>\n    raise ValueError(\"on purpose\")\nValueError: on purpose"}],"model":"/home/user/trainshed/jobs/kept/output/model.tar.gz","model_files":1}');
CREATE TABLE metrics (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        name TEXT NOT NULL,
        value REAL, -- NULL is NaN
        at REAL NOT NULL,
        host TEXT NOT NULL,
        rank INTEGER NOT NULL
    );
INSERT INTO "metrics" VALUES(1,'loss',0.5,1.79819448641504955289e+09,'algo-1',0);
INSERT INTO "metrics" VALUES(1,'loss',0.25,1.79819448641504955289e+09,'algo-1',0);
CREATE TABLE transitions (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        at REAL NOT NULL,
        phase TEXT NOT NULL,
        message TEXT NOT NULL
    );
INSERT INTO "transitions" VALUES(1,1.79819448631947731973e+09,'Starting','The job is recorded');
INSERT INTO "transitions" VALUES(1,1.79819448639407634734e+09,'Downloading','Putting the channels in place');
INSERT INTO "transitions" VALUES(1,1.79819448640067458154e+09,'Training','The script is running');
INSERT INTO "transitions" VALUES(1,1.7981944864289245605e+09,'Uploading','Writing the archives');
INSERT INTO "transitions" VALUES(1,1.79819448643625140189e+09,'Failed','algo-1 rank 0 exited with code 1: ValueError: on purpose');
CREATE INDEX transitions_of_job ON transitions (job);
CREATE INDEX metrics_of_job ON metrics (job, name);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',1);
COMMIT;
PRAGMA user_version = 1;
