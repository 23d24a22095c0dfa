"""What batch makes of lists, grids and options."""

import pytest

COMMANDS = ["echo 'é 😀'", "echo two # three"]
TEXT = "# a comment\n\n  {}  \n\t\n{}\n".format(*COMMANDS)
CRLF = TEXT.replace("\n", "\r\n")


def dry_run(machine, *args, **options):
    result = machine.run("batch", "--dry-run", *args, **options)
    assert result.returncode == 0, result
    return result.stdout.splitlines()


def outputs(machine):
    logs = machine.work_dir.glob("gpulease-logs/*/run-1/tasks/*.log")
    return [log.read_text() for log in sorted(logs)]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.rstrip().encode(),
        TEXT.replace("\n", "\r").encode(),
        CRLF.encode("utf-8-sig"),
        f"\ufeff{CRLF}".encode("utf-16-le"),
        f"\ufeff{CRLF}".encode("utf-16-be"),
        b"".join(f"{command}\n".encode("utf-8-sig") for command in COMMANDS),
        CRLF.replace("echo two", "echo \\ \r\ntwo").encode(),
    ],
    ids=["plain", "unended", "cr", "notepad", "powershell", "big-endian", "joined", "continued"],
)
def test_a_list_reads_the_same_however_it_was_saved(machine, saved):
    assert dry_run(machine, input=saved) == COMMANDS
    assert not list(machine.work_dir.iterdir())


def test_a_backslash_in_a_comment_swallows_no_task(machine):
    assert dry_run(machine, input="# C:\\\na # D:\\\nb \\\\\nc \\") == ["a # D:\\", "b \\\\", "c"]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"touch ran\nb\0\n", "line 2 holds a NUL byte"),
        (b"touch ran\r\n\r\n" + b"x" * 100001, "line 3 is past the limit of 100000 bytes"),
        ("\ufefftouch ran\n".encode("utf-16-le") + b"x", "line 2 is broken UTF-16"),
    ],
    ids=["nul", "long", "torn"],
)
def test_a_bad_list_is_refused_before_anything_runs(machine, saved, message):
    result = machine.run("batch", input=saved)
    assert result.returncode == 125
    assert message in result.stderr
    assert not list(machine.work_dir.iterdir())


def test_the_longest_line_runs(machine):
    assert machine.run("batch", input="echo " + "x" * 99995).returncode == 0
    assert outputs(machine) == ["x" * 99995 + "\n"]


def test_a_line_means_what_it_means_to_the_shell(machine):
    lines = ["A=1 printenv A", "expr 'a  b'", "expr $((1 + 2))", "(cd /)", "expr a\\'b", "exit"]
    assert machine.run("batch", input="\n".join(lines)).returncode == 0
    assert outputs(machine) == ["1\n", "a  b\n", "3\n", "", "a'b\n", ""]


def test_another_shell_can_be_named(machine):
    assert machine.run("batch", "--shell", "bash", input="echo {1..3}").returncode == 0
    assert outputs(machine) == ["1 2 3\n"]


@pytest.mark.parametrize(
    ("words", "commands"),
    [
        ("x {} ::: a b ::: c d", ["x a c", "x a d", "x b c", "x b d"]),
        ("x --lr={2} {1} ::: a ::: 1 2", ["x --lr=1 a", "x --lr=2 a"]),
        ("x ::: a b", ["x a", "x b"]),
        ("x -{}- ::: a ::: {1}", ["x '-a {1}-'"]),
        ("x {a} {0} {1,2} ::: a", ["x '{a}' '{0}' '{1,2}' a"]),
    ],
)
def test_a_grid_has_every_combination(machine, words, commands):
    assert dry_run(machine, "--", *words.split()) == commands


@pytest.mark.parametrize(
    ("words", "commands"),
    [
        ("x out{#} {} ::: a b", ["x out1 a", "x out2 b"]),
        ("x {#} ::: a", ["x 1"]),
        ("x {.} {/} {//} {/.} ::: d.e/f.g.h i", ["x d.e/f.g f.g.h d.e f.g", "x i i . i"]),
        ("x {2/.} {1//} {-1} ::: a/b/c ::: d/e.f", ["x e a/b d/e.f"]),
        ("x {.} ::: a.b ::: c.d/e", ["x a c.d/e"]),
        ("x ::: a b :::+ 1 2 ::: c d", ["x a 1 c", "x a 1 d", "x b 2 c", "x b 2 d"]),
        ("x ::: a b ::: c d :::+ 1 2", ["x a c 1", "x a d 2", "x b c 1", "x b d 2"]),
    ],
)
def test_a_grid_means_what_it_means_to_gnu_parallel(machine, words, commands):
    assert dry_run(machine, "--", *words.split()) == commands


def test_a_value_of_a_grid_stays_one_argument(machine):
    values = ["a b", "$(touch x); *", "it's", "", "two\nlines", "back\\slash", "-n"]
    assert machine.run("batch", "--", "printf", "[%s]", "{}", ":::", *values).returncode == 0
    assert outputs(machine) == [f"[{value}]" for value in values]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.txt", "cannot open the list missing.txt"),
        (".", "is a folder"),
        ("-- python train.py", "one list, or a command and then :::"),
        ("-- ::: a", "a command must come before"),
        ("-- x ::: a :::", "values must follow"),
        ("-- x {2} ::: a", "has {2}, but only 1 list"),
        ("-- x" + " ::: 1 2 3 4 5 6 7 8 9" * 16, "past the limit of 10000000 tasks"),
        ("-- x {17/} ::: a", "has {17/}, but only 1 list"),
        ("-- x {%} ::: a", "has no {%}"),
        ("-- x {=s/a/b/=} ::: a", "runs no Perl"),
        ("-- x :::: file", "reads no file"),
        ("-- x ::: a ::::+ file", "reads no file"),
        ("-- x ::: a b :::+ c", "as many of each"),
        ("-j 0", "--jobs"),
        ("--part 3/2", "is not a part"),
        ("--late --mps --detach", "leave out --late or --mps"),
        ("--array 2", "need --slurm"),
        ("--logs /dev/null/x", "cannot use the log folder"),
    ],
)
def test_bad_usage_gets_one_line(machine, words, message):
    result = machine.run("batch", *words.split(), input="true")
    assert result.returncode == 125
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_an_empty_list_succeeds_and_says_so(machine):
    result = machine.run("batch", input="# nothing\n")
    assert (result.returncode, result.stderr) == (0, "gpulease: stdin has no task\n")
