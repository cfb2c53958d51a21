"""Programs that run without the training toolkit, as a container's entry point does."""

import json

# It was saved on Windows, and has no execute bit.
PROGRAM = b'#!/bin/sh\r\necho "SEEN $(cat "$SAGEMAKER_BASE_DIR/input/config/hyperparameters.json") $*"\r\n'


def test_the_named_file_runs_and_finds_its_hyperparameters_as_they_were_given(shed):
    shed.write("code/test", PROGRAM)  # PATH has another program of that name
    flags = ["--hp", "loss=huber", "--hp", "version=3.10", "--hp", "layers=[1, 2]", "--hp", 'quoted="\\"a\\""']
    said = shed.cli("run", "./test", "--no-toolkit", "--name", "job", *flags, cwd=shed.work / "code").stdout
    expected = {"loss": "huber", "version": "3.10", "layers": "[1, 2]", "quoted": '"a"'}
    assert json.loads(said.partition("SEEN ")[2].splitlines()[0]) == expected
    assert shed.show()["HyperParameters"] == expected


def test_a_program_that_cannot_be_found_is_told_from_a_missing_interpreter(shed):
    shed.write("code/train", "#!/no/such/shell\n")
    for entry_point, advice in {"train": "write ./train", "./train": "#! line"}.items():
        shed.write("code/job.toml", f'entry_point = "{entry_point}"\ntoolkit = false')
        assert advice in shed.cli("run", "code", expect=1).stdout
