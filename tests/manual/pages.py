"""The manual's Markdown, taken apart. The pages are the only source of what the tests run."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHELLS = ("sh", "bash")
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    file: str | None
    """The name that the paragraph before it says to save it as."""

    @property
    def commands(self):
        """Each on one line, without its comment."""
        lines = re.sub(r"\s*\\\n\s*", " ", self.text).splitlines() if self.language in SHELLS else []
        return [command for line in lines if (command := re.sub(r"(^|\s)#.*", "", line).strip())]


@dataclass(frozen=True)
class Page:
    path: Path

    @property
    def name(self):
        return self.path.stem

    @property
    def blocks(self):
        text, blocks = self.path.read_text(), []
        for fence in _FENCE.finditer(text):
            lead = text[: fence.start()].rstrip().rpartition("\n\n")[2]
            saved = re.search(r"[Ss]ave\s[^.`]*\bas\s`([^`]+)`", lead)
            body = re.sub(f"(?m)^{fence[1]}", "", fence[3])
            blocks.append(Block(fence[2], body, saved and saved[1]))
        return blocks

    @property
    def commands(self):
        return [command for block in self.blocks for command in block.commands]

    @property
    def prose(self):
        return _FENCE.sub("", self.path.read_text())

    @property
    def spans(self):
        """The code within sentences and tables."""
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    @property
    def links(self):
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", self.prose))

    @property
    def anchors(self):
        """As GitHub makes them."""
        headings = re.findall(r"(?m)^#+ (.+)", self.prose)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


README = Page(ROOT / "README.md")
PAGES = [Page(path) for path in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")))]
