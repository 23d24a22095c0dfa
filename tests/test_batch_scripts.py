"""A shell script as a task list gives what bash gives, or is refused before anything runs."""

import subprocess

import pytest
from rig import until
from rig.detached import printed_id

ENV = "export FROM_ENV=yes\n"

SCRIPTS = {
    "ampersands": "echo a > a &\nnohup echo b > b 2>&1 & # why\necho c > c & disown\nwait",
    "wait": "(sleep 0.2; echo a > a) &\nwait\ncat a > b &\nwait; cat b > c",
    "foreground": "sleep 0.2 && echo a > a\ncat a > b &\ncat a > c &\nwait",
    "quoted ampersand": "echo 'a &' > a\necho b \\& > b\necho c > c # &\necho d |& cat > d",
    "bash": "echo {1..3} &> a\n[[ a == a && b < c ]] && cat <(echo b) > b",
    "source": "source env.sh; printenv FROM_ENV > a\nprintenv FROM_ENV > b",
    "source alone": ". ./env.sh\nprintenv FROM_ENV > a",
    "source last": "echo 'echo ran > a' > job.sh\nwait\nsource job.sh",
    "cd": "mkdir out\ncd out\necho a > a\ncd ..\necho b > b",
    "cd or exit": "mkdir -p out && cd out || exit 1\necho a > a",
    "cd and back": "mkdir -p x\ncd x && echo a > a && cd ..\necho b > b",
    "cd apart": "mkdir x\n(cd x; echo a > a)\ncd x && echo b > b &\necho c > c\nwait",
    "variables": "OUT=r\nmkdir -p $OUT\nX='a b' Y=2\necho $X$Y > $OUT/a\nX=c\necho $X > $OUT/b",
    "export": 'export X=1\nprintenv X > a\nunset X\necho "[$X]" > b\nX=2 printenv X > c',
    "exports within": "export X=1; printenv X > a\nexport X=2 && printenv X > b\nprintenv X > c",
    "arrays": "A=(1 2\n  3)\nN=$((1 + ${#A[@]}))\n((N++))\n: ${D:=4}\necho ${A[2]} $N $D > a",
    "place": 'HERE="$(cd "$(dirname "$0")" && pwd)"\nbasename "$HERE/$0" > a',
    "if": "if false; then\n  echo a > a\nelse\n  echo b > b\nfi",
    "if as setup": 'if [ -z "$X" ]; then\n  X=1\nfi\ncase $X in\n1) Y=a;;\nesac\necho $X$Y > a',
    "guard": "[ -e env.sh ] && exit 0\necho a > a",
    "for": "for i in 1 2\ndo\n  # it's $i\n\n  N=f$i\n  echo $i > $N\ndone\necho a > a",
    "function": "f() {\n  echo $1 > $1\n}\nfunction g {\n  f $1\n}\nf a\ng b",
    "here-document": "cat > a <<EOF\n  it's \\\n\n# kept &\ncd /\nEOF\necho b > b",
    "open quote": "echo 'a \\\n\n  # b ' > a\necho \"c #\" \\\n  d > b",
    "open operator": "echo a |\n  cat > a &&\n  echo b > b\nfalse &&\n  echo c > c\ntrue",
    "options": "#!/bin/bash -f\nset -u\numask 077\necho * > a\numask > b",
    "inner job": "echo a > a & echo b > b; wait $!\nsh -c 'echo $? > c'",
    "final exit": "echo a > a\nexit 0",
}


def files(folder):
    paths = (path for path in folder.rglob("*") if "gpulease-logs" not in path.parts)
    return {str(path.relative_to(folder)): path.read_text() for path in paths if path.is_file()}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_gives_what_bash_gives(machine, tasks, tmp_path, name):
    for folder in tmp_path, machine.work_dir:
        (folder / "env.sh").write_text(ENV)
        (folder / "tasks.txt").write_text(SCRIPTS[name] + "\n")
        (folder / "tasks.txt").chmod(0o755)
    subprocess.run(["bash", "-c", "./tasks.txt"], cwd=tmp_path, check=True, capture_output=True)
    batch = machine.run("batch", "tasks.txt")
    assert files(machine.work_dir) == files(tmp_path), batch
    assert batch.returncode == (name == "open operator"), batch


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("for i in 1 2; do\n  x $i &\ndone\nwait", "line 2 starts jobs with &"),
        ("for i in 1 2; do x $i & done; wait", "line 2 starts jobs with &"),
        ("x & y &", "line 2 starts jobs with &"),
        ("f() {\n  x &\n}\nf", "line 2 starts jobs with &"),
        ("x &\nPID=$!\nwait $PID", "line 3 uses $? or $!"),
        ("if [ $? -ne 0 ]; then x; fi", "line 2 uses $? or $!"),
        ("OUT=runs/$(date +%s)\nx $OUT", "line 2 computes a value"),
        ("export PORT=$((RANDOM + 1))\nx", "line 2 computes a value"),
        ("cd `mktemp -d`\nx", "line 2 computes a value"),
        ("cd a && x\ny", "line 2 both runs a task and changes the folder"),
        ("x && export A=1\ny", "line 2 both runs a task and changes the shell"),
        ("A=$(x); y\nz $A", "line 3 uses $A"),
        ("trap 'rm -r scratch' EXIT\nx", "line 2 sets a trap"),
        ("exec > log 2>&1\nx", "line 2 sets a trap or redirects"),
        ("exit\nx", "line 2 would end the list early"),
        ('cd "$(dirname "${BASH_SOURCE[0]}")"\nx', "line 2 uses BASH_SOURCE"),
        ("if true; then\nx", "line 2 begins a command"),
        ("x 'open\ny", "line 2 begins a command"),
        ("cat <<EOF\nx", "line 2 begins a command"),
        ("x\ndone\ny", "line 3 begins a command"),
    ],
)
def test_what_cannot_be_done_is_refused_before_anything_runs(machine, script, message):
    result = machine.run("batch", input=f"touch ran\n{script}\n")
    assert result.returncode == 125
    assert message in result.stderr
    assert not list(machine.work_dir.iterdir())


def test_a_line_that_ends_with_an_ampersand_has_its_true_status(machine, tasks):
    tasks.write("sh -c 'exit 3' &", "nohup sh -c 'exit 4' > log 2>&1 &", "true &", "wait")
    assert machine.run("batch", "tasks.txt").returncode == 1
    assert [result["exit"] for result in tasks.results()] == [3, 4, 0]


def test_a_group_runs_side_by_side_and_wait_holds_the_next_back(machine, tasks):
    tasks.write(*tasks.gated("ab", "&"), "wait", *tasks.quick("c", "&"))
    batch = machine.start("batch", "tasks.txt")
    tasks.wait_started("ab")
    tasks.open_gate()
    assert batch.wait() == 0
    *group, last = tasks.results()
    assert last["started_ms"] >= max(result["ended_ms"] for result in group)


def test_lines_that_each_have_their_own_folder_stay_apart(machine, tasks):
    tasks.write("mkdir a b", "cd a && touch x", "cd b && touch y")
    assert machine.run("batch", "tasks.txt").returncode == 0
    assert set(files(machine.work_dir)) == {"tasks.txt", "a/x", "b/y"}


def test_under_set_e_a_failure_ends_the_list(machine, tasks):
    tasks.write("set -euo pipefail", "false | true", "wait", "touch ran")
    batch = machine.run("batch", "tasks.txt")
    assert (batch.returncode, tasks.outcomes()) == (1, ["failed"])
    assert "under `set -e`" in batch.stderr


@pytest.mark.parametrize(
    ("first_line", "options", "shell"),
    [
        ("#!/bin/dash", [], "dash"),
        ("#! /usr/bin/env dash", [], "dash"),
        ("#!/usr/bin/env -S gpulease batch", [], "bash"),
        ("#!/bin/dash", ["--shell", "bash"], "bash"),
    ],
)
def test_the_first_line_names_the_shell(machine, tasks, first_line, options, shell):
    tasks.write(first_line, "cat /proc/$$/comm > shell; true")
    assert machine.run("batch", *options, "tasks.txt").returncode == 0
    assert (machine.work_dir / "shell").read_text() == f"{shell}\n"


def test_a_script_in_another_language_is_refused(machine):
    result = machine.run("batch", input="#!/usr/bin/env python3\nimport torch\n")
    assert result.returncode == 125
    assert "line 1 names no installed shell" in result.stderr


def test_a_shell_of_another_family_gets_each_line_as_it_is(machine):
    lines = "open('a', 'w')\nb=open('b', 'w')"
    assert machine.run("batch", "--shell", "python3", input=lines).returncode == 0
    assert set(files(machine.work_dir)) == {"a", "b"}


@pytest.mark.parametrize("script", ["a\nwait\nb", "a\nb &", "mkdir a\nb"])
def test_a_list_with_an_order_is_not_divided(machine, script):
    result = machine.run("batch", "--part", "1/2", input=script)
    assert result.returncode == 125
    assert "must wait for an earlier one" in result.stderr


def test_a_dry_run_prints_a_list_that_does_the_same(machine):
    script = "X=1\na &\nif b; then\n  c\nfi\nwait\nX=2\nd\n"
    assert machine.run("batch", "--dry-run", input=script).stdout == script


def test_a_detached_script_knows_its_own_name(machine, tasks):
    tasks.write("#!/bin/sh", "NAME=$0", "echo $NAME > name")
    job = printed_id(machine, "batch", "--detach", "tasks.txt")
    assert machine.run("wait", job).returncode == 0
    assert (machine.work_dir / "name").read_text() == "tasks.txt\n"


def test_a_piped_command_runs_when_it_is_whole(machine, tasks):
    batch = machine.start("batch", stdin=subprocess.PIPE, bufsize=0)
    batch.popen.stdin.write(b"N=a\nif true; then\nsimjob --name $N\nfi\n")
    until(tasks.started)
    batch.popen.stdin.close()
    assert (batch.wait(), tasks.started()) == (0, "a")


def test_a_plain_list_needs_no_shell_to_check_it(machine, tasks):
    tasks.write("a --b 'c d' \"$E/${F}\" $(g) > h 2>&1 && i | j; k &")
    assert machine.run("batch", "--dry-run", "--shell", "/none/sh", "tasks.txt").returncode == 0
