"""Users' text: decoding a file in whichever encoding an editor saved it, and showing a name."""


def decode(data: bytes) -> str:
    """Follows a byte order mark. Without one the text is UTF-8, or failing that Windows-1252."""
    if not data:
        return ""  # The library would warn that it could not decode it.
    from bs4.dammit import UnicodeDammit  # It takes 80 ms, and most commands read no user's file.

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def printable(text: str) -> str:
    """Escapes control characters, so that a name can't send commands to the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
