"""What every written report must pass in a browser."""

import base64
import re
from xml.etree import ElementTree

PHONE, DESK = {"width": 390, "height": 844}, {"width": 1200, "height": 800}


def chart_texts(page):
    """Each piece of text in the charts that the browser chose, with its size on screen in px."""
    found = []
    images = "[...document.images].map(image => [image.currentSrc, image.width])"
    for source, width in page.evaluate(images):
        svg = ElementTree.fromstring(base64.b64decode(source.partition(",")[2]))
        scale = width / float(svg.get("viewBox").split()[2])
        for text in svg.iter("{http://www.w3.org/2000/svg}text"):
            found.append((text.text, scale * float(re.search(r"([\d.]+)px", text.get("style"))[1])))
    return found


def check_readable(browser, path):
    for viewport in (PHONE, {"width": 730, "height": 800}, DESK):
        page = browser.new_page(viewport=viewport)
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
        assert min(size for _, size in chart_texts(page)) >= 10
        for table in page.locator(".wide").all():
            table.evaluate("table => { table.scrollLeft = table.scrollWidth }")
            name, frame = table.locator("td").first.bounding_box(), table.bounding_box()
            assert abs(name["x"] - frame["x"]) < 1
            assert name["width"] < frame["width"] / 2
        page.close()
