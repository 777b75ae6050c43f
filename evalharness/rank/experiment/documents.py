"""An experiment folder's Markdown files, as lines of prose and tables."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from evalharness.core.paths import read_text
from evalharness.errors import UserError

if TYPE_CHECKING:
    from markdown_it.token import Token

MAX_FILE_BYTES = 20_000_000  # An upload's log holds every redraw of its progress bars.


@dataclass(frozen=True)
class Text:
    """A line or a table cell, without its markup and without what is struck out."""

    plain: str = ""
    code: tuple[str, ...] = ()
    links: tuple[str, ...] = ()


@dataclass(frozen=True)
class Line:
    text: Text
    starts_item: bool = False
    under: str = ""  # the heading or sentence that introduces it


@dataclass
class Document:
    name: str
    lines: list[Line] = field(default_factory=list)
    tables: list[list[list[Text]]] = field(default_factory=list)  # the first row is the heading


def read_documents(folder: Path, patterns: Sequence[str]) -> list[Document]:
    paths = [
        path
        for pattern in patterns
        for path in sorted(folder.iterdir())
        if fnmatch.fnmatchcase(path.name.casefold(), pattern.casefold())
        and path.is_file()
        and not path.name.startswith(".")
    ]
    return [_parse(path.name, _read(path)) for path in dict.fromkeys(paths)]


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES // 10**6} MB. Move it, or shorten it.")
    return read_text(path)


def _parse(name: str, source: str) -> Document:
    from markdown_it import MarkdownIt

    document = Document(name)
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    heading = lead_in = ""
    for index, token in enumerate(tokens):
        if token.type == "table_open":
            document.tables.append([])
        elif token.type == "tr_open":
            document.tables[-1].append([])
        elif token.type in ("fence", "code_block", "html_block"):
            if token.content.lstrip().startswith("<!--"):
                continue
            document.lines += [Line(Text(line)) for line in token.content.splitlines()]
        elif token.type == "inline":
            texts, parent = list(_texts(token)), tokens[index - 1].type
            if parent in ("th_open", "td_open"):
                document.tables[-1][-1].append(texts[0])
                continue
            in_item = index > 1 and tokens[index - 2].type == "list_item_open"
            if parent == "heading_open":
                heading, lead_in = texts[0].plain, ""
            elif token.level == 1:
                lead_in = texts[-1].plain if texts[-1].plain.endswith(":") else ""
            document.lines += [
                Line(text, in_item and number == 0, lead_in or heading)
                for number, text in enumerate(texts)
            ]
    return document


def _texts(inline: "Token") -> Iterator[Text]:
    plain: list[str] = []
    code: list[str] = []
    links: list[str] = []
    struck = False
    for part in [*(inline.children or []), inline.copy(type="softbreak")]:
        if part.type in ("s_open", "s_close"):
            struck = part.type == "s_open"
        elif part.type in ("softbreak", "hardbreak"):
            yield Text("".join(plain).strip(), tuple(code), tuple(links))
            plain, code, links = [], [], []
        elif struck:
            continue
        elif part.type == "link_open":
            links.append(str(part.attrGet("href")))
        elif part.type == "html_inline":
            plain.append(" " if part.content.lower().startswith(("<br", "<su")) else part.content)
        elif part.type in ("text", "code_inline"):
            plain.append(part.content)
            code += [part.content.strip()] if part.type == "code_inline" else []
