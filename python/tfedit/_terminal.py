"""Showing text that came from a file."""


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a file cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
