"""Layout and contrast measurements for the browser tests."""

PHONE_VIEWPORT = {"width": 320, "height": 640}

# Applies the style sheet's dark rules directly, because Firefox cannot emulate a color scheme over WebDriver BiDi.
_READ_COLORS = """(element, isDark) => {
  const darkRule = [...document.styleSheets[0].cssRules].find((rule) => rule.media);
  darkRule.media.mediaText = isDark ? "all" : "not all";
  const colors = [getComputedStyle(element).color, getComputedStyle(document.body).backgroundColor];
  return colors.map((color) => color.match(/\\d+/g).map(Number));
}"""


def measure_min_contrast(page, selector):
    """Return the lower of an element's WCAG contrast ratios in the light and the dark scheme."""
    ratios = []
    for is_dark in (True, False):
        low, high = sorted(map(compute_luminance, page.locator(selector).first.evaluate(_READ_COLORS, is_dark)))
        ratios.append((high + 0.05) / (low + 0.05))
    return min(ratios)


def compute_luminance(rgb):
    linear = [value / 255 / 12.92 if value <= 10 else ((value / 255 + 0.055) / 1.055) ** 2.4 for value in rgb]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def has_horizontal_overflow(page):
    script = "elements => elements.some((element) => element.scrollWidth > element.clientWidth)"
    return page.locator("html, .scroll, button").evaluate_all(script)
