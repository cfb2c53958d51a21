"""The XML that the API server writes and reads."""

from xml.etree import ElementTree

import pytest

from trainshed.aws_api.markup import child_text, children, parse_xml, xml
from trainshed.operations.refusals import ApiError


def keys_in(body):
    return [child_text(each, "Key") for each in children(parse_xml(body, repeated=["Object"]), "Object")]


def test_lists_repeat_none_is_left_out_and_any_text_gives_sound_xml():
    content = {"Gone": None, "Empty": "", "Flag": False, "Row": [{"Key": " <é&>\r\n"}], "Text": ["\x01", "\udce9"]}
    root = ElementTree.fromstring(xml("Root", content).body)
    assert [(element.tag, element.text) for element in root.iter()] == [
        ("Root", None),
        ("Empty", None),
        ("Flag", "false"),
        ("Row", None),
        ("Key", " <é&>\r\n"),
        ("Text", "\ufffd"),
        ("Text", "\ufffd"),
    ]


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        ('<Delete xmlns="urn:s3"><Object><Key> a&amp;é&#13; </Key></Object></Delete>', [" a&é\r "]),
        ('<s:Delete xmlns:s="urn:s3"><s:Object><s:Key>a</s:Key></s:Object></s:Delete>', ["a"]),
        ("<Delete>\n <Object>\n  <Key>a</Key>\n </Object>\n <Object><Key> </Key></Object>\n</Delete>", ["a", " "]),
        ("<Delete><Object/></Delete>", [""]),
        ("<Delete/>", []),
    ],
)
def test_keys_are_read_exactly(body, keys):
    assert keys_in(body.encode()) == keys


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<Delete>",
        b"<Delete>\xff</Delete>",
        b'<!DOCTYPE d [<!ENTITY e "x">]><Delete><Object><Key>&e;</Key></Object></Delete>',
        "<!DOCTYPE d><Delete/>".encode("utf-16-le"),
        b"<Delete><Object><Key>a</Key><Key>b</Key></Object></Delete>",
        b"<Delete><Object><Key>" + b"<a>" * 100_000 + b"</a>" * 100_000 + b"</Key></Object></Delete>",
    ],
    ids=["empty", "cut", "not UTF-8", "entity", "UTF-16", "two keys", "deep"],
)
def test_what_is_not_the_expected_xml_is_refused(body):
    with pytest.raises(ApiError) as caught:
        keys_in(body)
    assert caught.value.code == "MalformedXML"
