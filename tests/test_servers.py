"""Commands that would hand their work to a server, outside the lease."""

import shlex

import pytest

# Scripts take the place of all these, so that no test reaches a real server.
CLIENTS = "tmux screen docker docker-compose podman at batch systemd-run pueue pm2 sudo"


@pytest.fixture
def env(machine):
    for name in CLIENTS.split():
        (machine.work_dir / name).write_text("#!/bin/sh\necho ran\n")
        (machine.work_dir / name).chmod(0o755)
    return {"PATH": f"{machine.work_dir}:{machine.env['PATH']}", "STY": None}


REFUSED = {
    "tmux new -d gpulease run": [
        "tmux",
        "tmux new -d train",
        "tmux -L own -2 new-session -s a train",
        "./tmux neww train",
        "tmux send-keys -t a train Enter",
        "tmux select-pane -t 1 ';' split train",
        "env -u X A=/b nohup nice -n 5 timeout -k 1 5 tmux new -d train",
        "sudo -Eu bob tmux new -d train",
        "sh -c 'cd /tmp && A=1 tmux new -d \"train; x\"; echo started'",
        "bash -o pipefail -lc 'if true; then exec tmux new -d train; fi'",
        "sh -c 'nohup sh -c \"tmux new -d train\" &'",
        "sh -c '# it is late\n\\\n tmux \\\n new -d train'",
    ],
    "screen -dm gpulease run": [
        "screen -dm train",
        "screen -dmS main train",
        "screen -S a -L -Logfile log -d -m train",
        "screen -S a -X stuff train",
    ],
    "gpulease submit -- docker": [
        "docker run -d image",
        "docker run --rm --gpus all -v a:b -itd image",
        "docker --context c container run --name=a --detach image",
        "docker exec -d box train",
        "docker start box",
        "docker compose -f a.yml up -d",
        "docker-compose up --detach",
    ],
    "gpulease submit -- podman": ["podman run -dp 80:80 image"],
    "| at": ["at -f job now", "sh -c 'echo train | at now'", "sh -c 'at now <<E\ntrain\nE'"],
    "| batch": ["sh -c 'echo train | batch'"],
    "systemd-run --user gpulease run": ["systemd-run --user -u a train --wait"],
    "pueue add -- gpulease run": ["pueue add train"],
}

ALLOWED = [
    "tmux ls",
    "tmux -V",
    "tmux attach -t new",
    "screen train -dm",
    "screen -Dm train",
    "screen -S dm -d -r",
    "screen -ls",
    "docker run --rm -it --name d -e A=1 image train -d",
    "docker exec box train -d",
    "docker start -ai box",
    "docker compose up",
    "docker ps",
    "systemd-run --user --scope train",
    "at -l",
    "./at now",
    "batch --size 3",
    "echo tmux new -d ran",
    "sh -c 'echo \"ran; tmux new -d\" # ; tmux new'",
    "sh -c 'command -v tmux && echo ran'",
    "sh -c 'cat <<E\ntmux new ran\nE'",
    "sh -c 'case a in b) ;; tmux) ;; esac; echo ran $((at + 1))'",
    "sh -c 'echo ran' tmux new",
]


@pytest.mark.parametrize(
    ("command", "remedy"), [(command, key) for key in REFUSED for command in REFUSED[key]]
)
def test_work_for_a_server_is_refused_with_the_right_order(machine, env, command, remedy):
    result = machine.run("run", "--", *shlex.split(command), env=env)
    assert (result.returncode, result.stdout) == (125, "")
    assert remedy in result.stderr


@pytest.mark.parametrize("command", ALLOWED)
def test_other_uses_of_those_programs_run(machine, env, command):
    result = machine.run("run", "--", *shlex.split(command), env=env)
    assert result.returncode == 0 and "ran" in result.stdout, result


def test_a_new_window_of_the_present_screen_session_is_refused(machine, env):
    assert machine.run("run", "screen", "train", env=env | {"STY": "1.a"}).returncode == 125


@pytest.mark.parametrize("verb", ["run --late", "submit", "each", "rank"])
def test_every_way_to_run_a_command_refuses(machine, env, verb):
    result = machine.run(*verb.split(), "--", "tmux", "new", "-d", "train", env=env)
    assert result.returncode == 125 and "tmux new -d gpulease run" in result.stderr


@pytest.mark.parametrize("text", ["", "'", "\\", '"a', "env", "timeout", "sh -c", ";;(", "sudo -u"])
def test_an_incomplete_text_is_left_to_the_shell(machine, env, text):
    expected = machine.execute("sh", "-c", text, env=env).returncode
    assert machine.run("run", "sh", "-c", text, env=env).returncode == expected


@pytest.mark.parametrize(("gpus", "warns"), [("all", True), ('"device=@UUIDS@"', False)])
def test_a_container_that_picks_its_own_gpus_gets_a_warning(machine, env, gpus, warns):
    result = machine.run("run", "docker", "run", "--gpus", gpus, "image", env=env)
    assert result.stdout == "ran\n" and ("outside the lease" in result.stderr) == warns


def test_a_list_with_such_a_line_is_refused_before_anything_runs(machine, tasks, env):
    tasks.write("simjob", "tmux new -d train")
    result = machine.run("batch", tasks.path, env=env)
    assert result.returncode == 125 and "task 2" in result.stderr and "tmux" in result.stderr
    assert machine.starts() == []
