"""Decodes a user's text file, in whichever encoding an editor saved it."""


def decode(data: bytes) -> str:
    """Follows a byte order mark. Without one the text is UTF-8, or failing that Windows-1252."""
    from bs4.dammit import UnicodeDammit  # It takes 80 ms, and most commands read no user's file.

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
