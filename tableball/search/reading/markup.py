"""Parse XML as devices really write it, but never read a part of a file for the whole."""

import codecs
import re
from typing import Any

from lxml import etree

type Element = Any  # lxml does not name the class in public

# Fatal faults that cost a character, and no element. An undeclared prefix is not even fatal.
GARBLING = {
    "ERR_ENTITYREF_SEMICOL_MISSING",
    "ERR_INVALID_CHAR",
    "ERR_INVALID_ENCODING",
    "ERR_UNDECLARED_ENTITY",
}
BARE_AMPERSAND = "xmlParseEntityRef: no name"
LOGGED_FAULTS = 100  # past this many, libxml2 reports only the first that is fatal
LAST = "tableball-end"
# Met in single bytes, this is false: .NET writes it into a string that is then saved as UTF-8.
UTF16_CLAIM = re.compile(rb"""^(<\?xml[^>]*?)\sencoding=["']utf-16["']""", re.IGNORECASE)


def parse(content: bytes, tag: str, notes: list[str]) -> Element:
    """Return the root, expanding no entity and fetching nothing. Find its parts by ``{*}name``."""
    parser = etree.XMLParser(
        recover=True,
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        huge_tree=True,  # a long line's coordinates are one text, of over 10 MB
    )
    body = UTF16_CLAIM.sub(rb"\1", content.removeprefix(codecs.BOM_UTF8).lstrip(), count=1)
    try:
        root = etree.fromstring(body, parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"this is not valid XML: {error}") from None

    log = parser.error_log
    if faults := list(log.filter_from_fatals()):
        grave = [
            f for f in faults if f.type_name not in GARBLING and BARE_AMPERSAND not in f.message
        ]
        fault = (grave or faults)[0]
        line = fault.line + content.count(b"\n") - body.count(b"\n")
        if grave or len(log) >= LOGGED_FAULTS or not _is_whole(body, parser):
            raise ValueError(
                f"this is not valid XML, or it is cut short: line {line}: "
                f"{fault.message.strip()}; export or copy it again"
            )
        notes.append(f"line {line} has a character that XML forbids, so check the names")
    if (declared := root.getroottree().docinfo.internalDTD) is not None and declared.entities():
        raise ValueError("it declares XML entities, which are not read; remove its <!DOCTYPE>")

    # An undeclared prefix stays in the tag, as in gx:Track.
    if log.filter_domains(etree.ErrorDomains.NAMESPACE):
        for element in root.iter(etree.Element):
            element.tag = local_name(element)
    if local_name(root) != tag:
        raise ValueError(f"this is not {tag.upper()}: it starts with <{local_name(root)}>")
    return root


def local_name(element: Element) -> str:
    """Return a tag without its namespace, which varies with the version."""
    return element.tag.rpartition("}")[2].rpartition(":")[2]


def _is_whole(body: bytes, parser: etree.XMLParser) -> bool:
    """Say whether a mark put at the end is reached, with the root closed before it.

    After one fatal fault, libxml2 no longer reports a file that ends too soon or too late.
    """
    root = etree.fromstring(body + f"<?{LAST}?>".encode(), parser)
    return root is not None and any(after.target == LAST for after in root.itersiblings())
