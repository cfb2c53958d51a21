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
    , interrupt_grace REAL);
INSERT INTO "jobs" VALUES(1,'kept','{"entry_point":"train.py","name":"kept","source_dir":"/home/user/project","python":"/usr/bin/python3","max_restarts":1,"metrics":{"loss":"loss=(\\S+)"}}','{"entry_kind":"script","environment":{"python":"/usr/bin/python3","inherit":true,"framework":null,"gpu":false,"compat":null,"requirements":[],"provided":["horovod","sagemaker-containers","sagemaker-mxnet-training","sagemaker-tensorflow","sagemaker-training","smdistributed-dataparallel"]},"gpus_per_host":0,"processes_per_host":1,"ports_per_host":1}','Completed',0,1.79821406220135474205e+09,1.79821406244181942937e+09,'{"supervisor_pid":11819,"private":true,"started_at":1798214062.3126147,"attempt_started_at":1798214062.393864,"environment":"/home/user/cache/environments/python-3.11-63f908bd3778730e650e","past_attempts":[{"phase":"Failed","started_at":1798214062.3126147,"ended_at":1798214062.3768177,"failures":[{"kind":"script","message":"ValueError: on purpose","at":1798214062.3357859,"host":"algo-1","rank":0,"exit_code":1,"last_lines":"Traceback (most recent call last):\n  File \"/opt/ml/code/train.py\", line 5, in <module>\n    raise ValueError(\"on purpose\")\nValueError: on purpose"}]}],"failures":[],"model":"/home/user/trainshed/jobs/kept/output/model.tar.gz","model_files":0}',NULL);
CREATE TABLE metrics (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        name TEXT NOT NULL,
        value REAL, -- NULL is NaN
        at REAL NOT NULL,
        host TEXT NOT NULL,
        rank INTEGER NOT NULL
    , attempt INTEGER NOT NULL DEFAULT 1);
INSERT INTO "metrics" VALUES(1,'loss',1.0,1.79821406233592534064e+09,'algo-1',0,1);
INSERT INTO "metrics" VALUES(1,'loss',0.5,1.79821406241673445699e+09,'algo-1',0,2);
CREATE TABLE transitions (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        at REAL NOT NULL,
        phase TEXT NOT NULL,
        message TEXT NOT NULL
    );
INSERT INTO "transitions" VALUES(1,1.79821406220142078402e+09,'Starting','The job is recorded');
INSERT INTO "transitions" VALUES(1,1.79821406231284308435e+09,'Training','The script is running');
INSERT INTO "transitions" VALUES(1,1.79821406237673830984e+09,'Restarting','Attempt 1 failed: algo-1 rank 0 exited with code 1: ValueError: on purpose');
INSERT INTO "transitions" VALUES(1,1.79821406238357138634e+09,'Starting','Preparing the hosts');
INSERT INTO "transitions" VALUES(1,1.79821406239399123189e+09,'Training','The script is running');
INSERT INTO "transitions" VALUES(1,1.79821406243797326084e+09,'Uploading','Writing the archives');
INSERT INTO "transitions" VALUES(1,1798214062.44181,'Completed','The job has ended: Completed');
CREATE INDEX transitions_of_job ON transitions (job);
CREATE INDEX metrics_of_job ON metrics (job, name);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',1);
COMMIT;
PRAGMA user_version = 2;
