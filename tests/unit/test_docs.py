"""The manual describes the product that is here."""

import re

import pytest

import trainshed
from trainshed.cli.app import app

from support.shed import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md"), *REPOSITORY.glob("examples/*/README.md")]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_key_and_command_is_described_and_the_example_loads(tmp_path):
    keys = (REPOSITORY / "docs/job-file.md").read_text()
    fields = (*trainshed.JobSpec.__struct_fields__, *trainshed.Channel.__struct_fields__)
    assert [field for field in fields if f"`{field}" not in keys] == []
    assert [name for name in app.commands if f"| `{name}" not in (REPOSITORY / "docs/jobs.md").read_text()] == []
    (tmp_path / "job.toml").write_text(re.search(r"```toml\n(.*?)```", keys, re.DOTALL)[1])
    assert trainshed.load_spec(tmp_path).metrics == {"loss": r"loss=(\S+)"}
