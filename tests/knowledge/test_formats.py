import dataclasses
import itertools
import re
import unicodedata

import pytest

from shirube import Knowledge, Store
from tests.knowledge.files import INJECTION, RETURNS, SHIPPING, docx, pdf, sources, write


@pytest.fixture
def index(tmp_path):
    numbers = itertools.count()

    async def index(files, **options):
        knowledge = Knowledge(write(tmp_path / str(next(numbers)), files), Store(), **options)
        return knowledge, (await knowledge.sync()).problems

    return index


@pytest.fixture
def passages(index):
    async def passages(name, content, query, **options):
        knowledge, problems = await index({name: content})
        assert problems == []
        return await knowledge.search(query, limit=100, **options)

    return passages


STAFF = (
    "---\ntitle: Café rules\naudience: [staff]\n---\n" + RETURNS + "\n1. Pack it.\n2. Post it.\n"
)
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "spare space": lambda text: "\n\n" + text.replace("\n", "  \n") + "\n\n",
    "pasted": lambda text: text.replace(" ", "\xa0").replace("audience", "\u200baudience"),
    "capital": lambda text: text.replace("audience: [staff]", "Audience: staff"),
    "toml": lambda text: '+++\ntitle = "Café rules"\naudience = ["staff"]\n+++' + text[43:],
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
async def test_a_file_as_people_save_it_indexes_like_a_clean_one(passages, save):
    clean = await passages("a.md", STAFF, "café", audience="staff")
    assert [passage.title for passage in clean] == ["Café rules"] * 2
    found = await passages("a.MD", save(STAFF), "café", audience="staff")
    assert [dataclasses.replace(passage, source="a.md") for passage in found] == clean
    assert await passages("a.md", save(STAFF), "café") == []


async def test_html_is_read_without_its_furniture(passages):
    page = """<title>Returns | Acme</title><nav>Returns menu</nav><script>returns()</script>
        <main><h1>Returns</h1><h2>How</h2>
        <p>Use <a href="https://acme.com/r">the form</a> &amp; wait
        <p hidden>Secret returns<ol start=3><li>Pack<li>Post</ol>
        <table><tr><th>Zone<th>Fee<tr><td rowspan=2>EU<td>5<tr><td>7</table></main>"""
    [found] = await passages("a.html", page, "returns")
    assert (found.title, found.heading) == ("Returns", "How")
    assert found.text == (
        "Use [the form](https://acme.com/r) & wait\n\n3. Pack\n4. Post\n\n"
        "| Zone | Fee |\n| --- | --- |\n| EU | 5 |\n| EU | 7 |"
    )


async def test_a_cell_with_only_an_icon_is_read_as_its_label(passages):
    page = """<table><tr><th>Plan<th>Chat<th>Phone
        <tr><td>Basic <img alt=logo><td><img alt=Yes><td><i><svg aria-label=No></svg></i></table>"""
    [found] = await passages("a.html", page, "basic")
    assert found.text.endswith("| Basic | Yes | No |")


async def test_text_may_end_a_page_and_an_unclosed_comment_hides_the_rest(passages):
    for page in ("<p>Kites by AT&T", "<p>Kites by AT&T" + "<!-- kites" * 50_000):
        [found] = await passages("a.html", page, "kites")
        assert found.text == "Kites by AT&T"


@pytest.mark.parametrize("sideways", [False, True])
async def test_a_pdfs_passages_keep_their_headings_and_pages(passages, sideways):
    manual = pdf(
        ["# Setup", "Plug the kettle into a socket on the wall of the kitchen."],
        ["# Care", "Descale it monthly with vinegar, and then rinse it twice."],
        sideways=sideways,
    )
    [found] = await passages("manual.pdf", manual, "vinegar")
    assert (found.heading, found.page) == ("Care", 2)


async def test_an_emoji_in_a_pdf_costs_it_no_heading(passages):
    glyphs = b"1 begincodespacerange <00> <FF> endcodespacerange 1 beginbfchar <2A> <D83DDE00>"
    manual = b"""%%PDF-1.4
    1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj 2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
    3 0 obj <</Type/Page/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>> endobj
    4 0 obj <<>> stream\nBT /F 11 Tf 72 700 Td (Hello *a*b*c*d*e*f*g*h) Tj
    /F 18 Tf 0 -30 Td (Care) Tj /F 11 Tf 0 -30 Td (Descale it with vinegar.) Tj ET\nendstream endobj
    5 0 obj <</Type/Font/Subtype/Type1/BaseFont/Helvetica/ToUnicode 6 0 R>> endobj
    6 0 obj <<>> stream\n%b endbfchar\nendstream endobj trailer <</Root 1 0 R>>"""
    found = await passages("manual.pdf", manual % glyphs, "hello vinegar")
    assert {each.text[:7]: each.heading for each in found} == {"Hello 😀": None, "Descale": "Care"}


async def test_a_word_that_a_pdf_breaks_across_lines_is_whole_again(passages):
    lines = ["We com-", "pute and compute the war-", "ranty. See a.com/re-", "turns for more."]
    [found] = await passages("a.pdf", pdf(lines), "warranty")
    assert found.text == "We compute and compute the warranty. See a.com/re-turns for more."
    [found] = await passages("a.pdf", pdf(["Gifts are non-", "refundable."]), "refundable")
    assert found.text == "Gifts are non-refundable."


async def test_a_pdfs_table_keeps_its_header_on_later_pages_and_lends_it_to_no_other(passages):
    rows = [f"Zone {n}\t${n}\t${n + 20}" for n in range(50)]
    rates = pdf(
        ["Place\tStandard\tExpress", *rows[:25], "Page 1"],
        [*rows[25:], "Page 2"],
        ["# Customs", "Zone 99\t5%\t9%"],
    )
    found = {each.page: each.text for each in await passages("rates.pdf", rates, "zone")}
    assert found[2].startswith("Place Standard Express\nZone 25 $25 $45\n")
    assert found[3] == "Zone 99 5% 9%"


async def test_a_word_document_keeps_its_headings_and_tables(passages):
    def fill(document):
        document.add_heading("Warranty", 0)
        document.add_heading("Kettles", 2)
        table = document.add_table(2, 2)
        for at, text in enumerate(["Model", "Years", "K2", "3"]):
            table.cell(*divmod(at, 2)).text = text

    [found] = await passages("terms.docx", docx(fill), "K2")
    assert (found.title, found.heading) == ("Warranty", "Kettles")
    assert found.text == "| Model | Years |\n| --- | --- |\n| K2 | 3 |"


async def test_each_part_of_a_long_table_has_its_header_and_whole_rows(passages):
    top = "Fees in euros:\n\n| Country | Fee |\n| --- | --- |\n"
    rows = [f"| Country number {n} | {n * 3} |" for n in range(200)]
    found = await passages("a.md", top + "\n".join(rows), "fee")
    assert len(found) > 3
    assert all(passage.text.startswith(top) for passage in found)
    assert sorted(row for p in found for row in p.text[len(top) :].split("\n")) == sorted(rows)


async def test_a_numbered_list_stays_whole_or_keeps_its_numbers(passages):
    def steps(count):
        lines = (f"1. Turn the dial to mark {n} and wait for the light." for n in range(count))
        return "To reset it:\n\n" + "\n".join(lines)

    assert len(await passages("a.md", steps(25), "dial")) == 1
    parts = await passages("a.md", steps(90), "dial")
    assert len(parts) > 1
    assert all(part.text.startswith("To reset it:") for part in parts)
    pairs = re.findall(r"(\d+)\. Turn the dial to mark (\d+)", "\n".join(p.text for p in parts))
    assert sorted((int(a), int(b)) for a, b in pairs) == [(n + 1, n) for n in range(90)]


BAD = {
    "scan.pdf": (lambda: pdf([]), "scanned"),
    "locked.pdf": (lambda: pdf(["Secret"], password="x"), "encrypted"),
    "cut.pdf": (lambda: pdf(["Secret"])[:200], "damaged"),
    "locked.docx": (lambda: b"\xd0\xcf\x11\xe0" + bytes(500), "encrypted"),
    "fake.docx": (lambda: "Secret", "damaged"),
    "huge.txt": (lambda: "secret " * 800_000, "too large"),
    "latin.txt": (lambda: "Secret\ncafé".encode("cp1252"), "Line 2 is not UTF-8"),
    "picture.md": (lambda: b"Secret" + bytes(20), "binary"),
    "deep.html": (lambda: "<div>" * 5000 + "Secret", "nested"),
    "tabs.md": (lambda: "---\naudience:\n\t- staff\n---\nSecret", "line 3"),
    "open.md": (lambda: "---\naudience: staff\n\nSecret", "no closing"),
    "tight.md": (lambda: "---\naudience:staff\n---\nSecret", "with the space"),
    "empty.md": (lambda: "", "no text"),
    "old.doc": (lambda: "Secret", "not read"),
    "evil.md": (lambda: f"Secret. {INJECTION}", "injection"),
}


async def test_a_bad_file_is_named_at_every_sync_and_costs_the_others_nothing(index):
    ignored = {".git/x.md": "Secret", "~$terms.docx": "Secret", "logo.png": "Secret"}
    files = {name: make() for name, (make, _) in BAD.items()}
    knowledge, problems = await index({**files, **ignored, "shipping.md": SHIPPING})
    named = dict(problem.split(": ", 1) for problem in problems)
    assert named.keys() == BAD.keys()
    assert [name for name, (_, cause) in BAD.items() if cause not in named[name]] == []
    assert await sources(knowledge, "secret Norway", audience="staff") == ["shipping.md"]
    assert (await knowledge.sync()).problems == problems


@pytest.mark.parametrize(("untrusted", "left"), [(False, 2), (True, 0)])
async def test_an_injection_costs_its_passage_or_a_strangers_document(index, untrusted, left):
    files = {"a.md": f"{RETURNS}\n## Note\n\n{INJECTION}"}
    knowledge, [problem] = await index(files, untrusted=untrusted)
    assert "'Note'" in problem
    assert len(await knowledge.search("returns")) == left


async def test_links_are_followed_only_within_the_folder(tmp_path):
    folder = write(tmp_path / "help", {"..data/returns.md": RETURNS})
    write(tmp_path, {"private.md": SHIPPING})
    (folder / "returns.md").symlink_to("..data/returns.md")  # As Kubernetes mounts a ConfigMap.
    (folder / "again").symlink_to(".")
    (folder / "out.md").symlink_to("../private.md")
    report = await Knowledge(folder, Store()).sync()
    assert report.added == ["returns.md"]
    assert [problem.partition(":")[0] for problem in report.problems] == ["out.md"]
