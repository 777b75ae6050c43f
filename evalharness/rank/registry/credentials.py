"""The server's address and key. They come from the environment, so no config ever holds them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values

from evalharness.errors import UserError

URL = "SUPABASE_URL"
KEYS = ("SUPABASE_SERVICE_ROLE_KEY", "SUPABASE_ANON_KEY")
FILE = "DC_AGENT_SECRET_ENV"

_NOT_SET = f"""Supabase is not set up. Set {URL}, and {KEYS[0]} or {KEYS[1]};
or set {FILE} to a shell file that sets them. Two ways to rank need no server:
  registry=runs                        this harness's own runs
  registry=snapshot registry.path=DIR  the rows that an earlier ranking saved
With make, pass these in ARGS="..."."""


@dataclass(frozen=True)
class Credentials:
    url: str = field(repr=False)
    key: str = field(repr=False)
    key_name: str

    @property
    def host(self) -> str:
        """The part of the address that is safe to show."""
        return urlsplit(self.url).netloc.rpartition("@")[2]


def read_credentials() -> Credentials:
    """From the environment if it has both; otherwise as if the secrets file had been sourced."""
    found = _pick(os.environ)
    if found is None and os.environ.get(FILE):
        found = _pick({**os.environ, **_read_file(Path(os.environ[FILE]).expanduser())})
    if found is None:
        raise UserError(_NOT_SET)
    # Neither value is ever quoted in a message: people do swap the two.
    address = re.fullmatch(
        r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:(?P<port>\d+))?(/[\w./-]*)?", found.url
    )
    if not address or int(address["port"] or 0) > 65535:
        raise UserError(f"{URL} is not an address. It looks like https://PROJECT.supabase.co.")
    if not re.fullmatch(r"[\w.=+/-]+", found.key, re.ASCII):
        raise UserError(
            f"{found.key_name} holds a space, a quote or another character that no key has. "
            f"Copy the key again. {FILE}'s file is read, not run, so $(...) does not work there."
        )
    return found


def _pick(values: Mapping[str, str | None]) -> Credentials | None:
    url = (values.get(URL) or "").strip().rstrip("/").removesuffix("/rest/v1")
    for name in KEYS:
        if url and (key := (values.get(name) or "").strip()):
            return Credentials(url, key, name)
    return None


def _read_file(path: Path) -> dict[str, str | None]:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            return dotenv_values(stream=stream)
    except (OSError, UnicodeDecodeError):
        raise UserError(f"{FILE} does not name a readable UTF-8 file. Check its path.") from None
