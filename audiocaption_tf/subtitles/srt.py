"""Escaping for SRT, which `caption --format srt` needs without the cost of importing pysubs2."""

FULL_WIDTH_FORMS = str.maketrans("<>{}", "＜＞｛｝")


def escape_srt_markup(text: str) -> str:
    """Replace the markup characters in `text` with their full-width forms, since SRT has no escape sequences."""
    return text.translate(FULL_WIDTH_FORMS)
