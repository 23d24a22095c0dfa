"""The examples in the README and the manual run, and the reference is complete."""

import fcntl
import re

import pytest
from rig import until
from rig.build import TESTS
from rig.python import Script

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


SHELL_PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("guide", "confinement", "late", "batch", "detached")),
]


@pytest.mark.parametrize("script", [code for page in SHELL_PAGES for code in blocks(page, "sh")])
def test_a_shell_example_runs_its_jobs(machine, script):
    python = machine.work_dir / "python"
    python.write_text("#!/bin/sh\nexec simjob --outsider\n")
    python.chmod(0o755)
    env = {"PATH": f"{machine.work_dir}:{machine.env['PATH']}"}
    assert machine.execute("sh", "-ec", script, env=env).returncode == 0
    assert len(machine.starts()) >= script.count("train.py")


def test_the_parking_examples_run(machine):
    python = machine.work_dir / "python"
    python.write_text("#!/bin/sh\nexec simjob --gate gate\n")
    python.chmod(0o755)
    preemptible, by_hand = blocks("docs/parking.md", "sh")
    env = {"PATH": f"{machine.work_dir}:{machine.env['PATH']}"}
    with (machine.work_dir / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        shell = machine.spawn("sh", "-ec", f"{by_hand}{preemptible}", env=env)
        until(lambda: "until `gpulease resume" in shell.stderr)
    assert shell.wait() == 0
    assert len(machine.starts()) == 2


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_python_example_gets_one_gpu(machine, page):
    (code,) = blocks(page, "python")
    assert len(Script(machine, f"{code}print(*cuda())").finish()) == 1


def test_the_guides_settings_take_effect(machine):
    machine.configure(*blocks("docs/guide.md", "ini"))
    assert machine.run("run", "-n", 2, "true").returncode == 0
    assert machine.run("run", "-n", 3, "true").returncode == 125


@pytest.mark.unsanitized
def test_the_c_example_gets_an_ordinal(machine):
    (code,) = blocks("docs/library.md", "c")
    flags = [f"-I{ROOT}/include", f"-L{machine.build}/lib", "-lgpulease"]
    assert machine.execute("cc", "-xc", "-", *flags, input=code).returncode == 0
    assert machine.execute("./a.out").stdout == "cudaSetDevice(0)\n"


def test_the_reference_has_every_request_option_and_setting(machine):
    reference = (ROOT / "docs/reference.md").read_text()
    options = machine.execute("client", "--none=1").stdout.split("the options are ")[1]
    machine.configure("none = 1")
    keys = machine.run("status").stderr.split("the keys are ")[1]
    names = [f"`--{name}" for name in options.strip().split(", ")]
    names += [f"`{key}`" for key in keys.strip().split(", ")]
    assert [name for name in names if name not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_find_their_headings(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text()):
        text = (page.parent / (path or page.name)).read_text().lower()
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]
