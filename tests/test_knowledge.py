"""A project's files, as an agent searches and reads them."""

import shutil

import pytest

from tests.support.board import agent, calls, run
from tests.support.model import call, finish, together


def search(query=""):
    return call("knowledge__search", query=query)


def read(path):
    return call("knowledge__read", path=str(path))


@pytest.fixture
def docs(cores):
    folder = cores.folder / "docs"
    (folder / "notes").mkdir(parents=True)
    (folder / "brief.md").write_text("# Brief\n\nThe launch of invoices is in week 12.\n")
    (folder / "notes" / "café.txt").write_bytes(b"\xef\xbb\xbfFirst line.\r\nThe LAUNCH may slip.\r\n")
    return folder


@pytest.fixture
def ask(cores, model):
    async def ask(*wanted, knowledge='["docs"]'):
        model.script("reader", together(*wanted), finish())
        reader = agent("reader", 'project = "launch"\ntools = ["knowledge.*"]')
        async with cores.open(f"[projects.launch]\nknowledge = {knowledge}\n{model.toml('reader')}{reader}") as core:
            return calls(await run(core, "reader"))

    return ask


async def test_search_ranks_files_and_quotes_their_lines(ask, docs):
    both, named, nothing, everything = await ask(search("invoice launch"), search("cafe"), search("zeppelin"), search())
    assert both.result.splitlines() == [
        "docs/brief.md",
        "  3: The launch of invoices is in week 12.",
        "docs/notes/café.txt",
        "  2: The LAUNCH may slip.",
    ]
    assert named.result == "docs/notes/café.txt"
    assert nothing.result == "No file has any of these words."
    assert everything.result == "docs/brief.md\ndocs/notes/café.txt"


async def test_a_file_is_read_as_people_save_and_name_it(ask, docs):
    *found, misspelt = await ask(read("docs/notes/café.txt"), read("notes/café.txt"), read("docs/breif.md"))
    assert {step.result for step in found} == {"First line.\nThe LAUNCH may slip.\n"}
    assert (misspelt.decision, "Did you mean 'docs/brief.md'?" in misspelt.result) == ("failed", True)


async def test_files_are_read_at_run_time(cores, model, docs):
    model.script("reader", read("brief.md"), finish())
    reader = agent("reader", 'tools = ["knowledge.read"]')
    async with cores.open(f'[projects.default]\nknowledge = "docs/brief.md"\n{model.toml("reader")}{reader}') as core:
        assert "week 12" in calls(await run(core, "reader"))[0].result
        (docs / "brief.md").write_text("Week 14.")
        assert calls(await run(core, "reader"))[0].result == "Week 14."


async def test_neither_a_path_nor_a_link_leaves_the_listed_folders(ask, cores, docs):
    (cores.folder / "docs-private").mkdir()
    outside = cores.folder / "docs-private" / "pay.md"
    outside.write_text("Salaries.")
    (docs / "link.md").symlink_to(outside)
    (docs / "linked").symlink_to(outside.parent)
    (docs / "loop").symlink_to(docs / "loop")
    paths = (
        "../docs-private/pay.md",
        "docs-private/pay.md",
        outside,
        "link.md",
        "linked/pay.md",
        "loop",
        "x" * 999,
        "",
    )
    found, *refused = await ask(search("salaries"), *map(read, paths))
    assert found.result == "No file has any of these words."
    assert all(step.decision == "failed" and "There is no file" in step.result for step in refused)


async def test_env_files_hidden_files_and_the_data_folder_are_never_seen(ask, cores, docs):
    (cores.folder / ".env").write_text("PLAIN=needle\n")
    (docs / "copy.txt").hardlink_to(cores.folder / ".env")
    (docs / "alias.txt").symlink_to(cores.folder / ".env")
    for name in ("docs/.env.local", "docs/production.env", "docs/.git/config", "config.state/note.txt"):
        (cores.folder / name).parent.mkdir(mode=0o700, exist_ok=True)
        (cores.folder / name).write_text("needle")
    paths = (".env", "docs/copy.txt", "docs/alias.txt", "docs/.env.local", "docs/.git/config", "config.state/note.txt")
    found, *refused = await ask(search("needle"), *map(read, paths), knowledge='[".", ".env", "config.state"]')
    assert found.result == "No file has any of these words."
    assert {step.decision for step in refused} == {"failed"}


async def test_a_file_that_cannot_be_searched_is_named(ask, docs):
    (docs / "scan.pdf").write_bytes(b"%PDF\xff\xfe launch")
    with (docs / "dump.txt").open("wb") as dump:
        dump.truncate(21_000_000)
    found, binary = await ask(search("launch"), read("scan.pdf"))
    assert "docs/scan.pdf is not UTF-8 text" in found.result
    assert "docs/dump.txt is larger than the limit of 20 MB" in found.result
    assert binary.decision == "failed"


async def test_a_missing_folder_is_a_failure_and_not_an_empty_result(ask, docs):
    shutil.rmtree(docs)
    (missing,), (unlisted,) = await ask(search("launch")), await ask(search("launch"), knowledge="[]")
    assert (missing.decision, unlisted.decision) == ("failed", "failed")
    assert "docs cannot be read" in missing.result
    assert "has no knowledge" in unlisted.result


async def test_an_excerpt_never_shows_part_of_a_secret(ask, docs, cores):
    secret = "sk-" + "z" * 60
    (cores.folder / ".env").write_text(f"DEPLOY_KEY={secret}\n")
    (docs / "setup.md").write_text(f"{secret} {'and ' * 22}zeppelin {'and ' * 20}{secret} is the key.\n")
    [found] = await ask(search("zeppelin"))
    assert "and zeppelin and" in found.result
    assert "zzz" not in found.result
