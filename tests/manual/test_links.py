"""Whatever a page points at is there."""

import re

import pytest

from tests.manual import reference
from tests.manual.pages import PAGES, README, ROOT, Page

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
_REPOSITORY_PATH = re.compile(r"(benchmarks|configs|docs|examples|hw|policies|robot|sim|tests)/[\w./-]*")


def resolves(page, link):
    file, _, anchor = link.partition("#")
    target = page.path.parent / file if file else page.path
    return target.exists() and (not anchor or anchor in Page(target).anchors)


@each_page
def test_links_anchors_and_images_resolve(page):
    assert [link for link in page.links if "://" not in link and not resolves(page, link)] == []


@each_page
def test_the_files_that_it_names_exist(page):
    words = [word for text in (*page.spans, *page.commands) for word in re.split(r"[\s=:]", text)]
    assert [word for word in words if _REPOSITORY_PATH.fullmatch(word) and not (ROOT / word).exists()] == []


def test_the_readme_leads_to_every_page_and_every_image_is_shown():
    def targets(*pages):
        return {
            (page.path.parent / link.partition("#")[0]).resolve() for page in pages for link in page.links
        }

    assert {page.path.resolve() for page in PAGES if page != README} - targets(README) == set()
    assert {image.resolve() for image in ROOT.glob("docs/images/*")} - targets(*PAGES) == set()


def test_the_api_reference_is_up_to_date():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render(), "Run `make reference`."
