"""How a model's worker turns the bytes of a request into text."""

import codecs
from types import SimpleNamespace

import pytest

from trainshed_job.serving import formats
from trainshed_job.serving.handlers import Handlers
from trainshed_job.serving.messages import RefusalError, Request

TEXT = "café,€\n"


@pytest.mark.parametrize(
    ("body", "parameters"),
    [
        (TEXT.encode(), ""),
        (TEXT.encode("utf-8-sig"), ""),
        (TEXT.encode("utf-16"), ""),
        (TEXT.encode("utf-8-sig"), "; charset=utf-8"),
        (TEXT.encode("cp1252"), "; charset=windows-1252"),
        (TEXT.encode("iso-8859-15"), '; header=absent;CHARSET="ISO-8859-15"'),
        (codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), "; charset=UTF-16BE"),
    ],
)
def test_a_body_is_read_in_its_declared_charset_and_has_no_byte_order_mark(body, parameters):
    assert formats.decode(body, f"text/csv{parameters}") == [["café", "€"]]


def test_a_handler_gets_the_text_of_the_declared_charset(tmp_path):
    echo = SimpleNamespace(model_fn=lambda folder: None, transform_fn=lambda model, body, kind, accept: (body, kind))
    request = Request("POST", "/invocations", "text/csv; charset=cp1252", "", "", TEXT.encode("cp1252"))
    (answer,) = Handlers(str(tmp_path), None, echo).answer([request])
    assert (answer.status, answer.content_type, answer.body.decode()) == (200, "text/csv", TEXT)


@pytest.mark.parametrize(
    ("body", "parameters", "status", "cause"),
    [
        (b"1,\xff", "", 400, "not UTF-8: byte 2 is 0xff"),
        (codecs.BOM_UTF8 + b"1,\xff", "", 400, "not UTF-8: byte 5 is 0xff"),
        (b"1,\xe9", "; charset=us-ascii", 400, "not US-ASCII: byte 2 is 0xe9"),
        (b"1,2", "; charset=klingon", 415, '"klingon", which is unknown'),
        (b"1,2", "; charset=zlib", 415, '"zlib", which is unknown'),
    ],
)
def test_a_body_that_is_not_in_its_charset_is_refused(body, parameters, status, cause):
    with pytest.raises(RefusalError, match=cause) as refusal:
        formats.decode(body, f"text/csv{parameters}")
    assert refusal.value.status == status
