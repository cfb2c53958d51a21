"""The web page and the report hide a job's secrets."""

from urllib.request import HTTPCookieProcessor, build_opener


def test_no_page_or_report_shows_a_secret(shed):
    flags = ("--hp", "api_key=hush-hush", "--hp", "uri=https://ada:hush-too@db.example/", "--hp", "version=3.10")
    shed.run("raise ValueError(sys.argv)", *flags, expect=1)
    shed.cli("report", "job", "--output", "report.html")
    pages = [(shed.work / "report.html").read_text()]
    with shed.popen("ui", "--port", "0") as server:
        try:
            address, browser = server.stdout.readline().strip(), build_opener(HTTPCookieProcessor())
            listing = browser.open(address).read().decode()
            for path in ("jobs/job", "compare?job=job"):
                pages.append(browser.open(address.partition("?")[0] + path).read().decode())
        finally:
            server.terminate()
    assert "ValueError" in listing
    assert ["hush-" in page for page in (listing, *pages)] == [False] * 4
    assert all("https://****@db.example/" in page and "<code>3.10</code>" in page for page in pages)
