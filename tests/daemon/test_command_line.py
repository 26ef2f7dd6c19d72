"""Help, colour, completions, manual pages and exit statuses."""

from harness import binary, rxe

ON_A_TERMINAL = ("python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])")


def test_help_is_coloured_on_a_terminal_unless_no_color_is_set(host):
    command = (*ON_A_TERMINAL, *rxe("--help"))
    assert "\x1b[" in host.run(*command, env={"TERM": "xterm"}).stdout
    plain = host.run(*command, env={"TERM": "xterm", "NO_COLOR": "1"}).stdout
    assert "Examples:" in plain and "\x1b" not in plain


def test_a_diagnosis_is_coloured_on_a_terminal_unless_no_color_is_set(host):
    command = (*ON_A_TERMINAL, *rxe("doctor"))
    assert "\x1b[" in host.run(*command).stdout
    plain = host.run(*command, env={"NO_COLOR": "1"}).stdout
    assert "PROBLEM" in plain and "\x1b" not in plain


def test_completions_work_in_bash(host):
    script = 'source <("$0" completions bash); COMP_WORDS=(rxe pe) COMP_CWORD=1; _rxe rxe pe rxe'
    assert host.run("bash", "-c", script + "; echo $COMPREPLY", binary("rxe")).stdout == "perf\n"
    assert "--netdev" in host.run(binary("rxe-daemon"), "--completions", "bash").stdout


def test_each_command_has_a_manual_page(host):
    host.run(*rxe("manual", "man"))
    host.run(binary("rxe-daemon"), "--manual", "man")
    pages = {page.name for page in (host.directory / "man").iterdir()}
    assert {"rxe.1", "rxe-perf.1", "rxe-status.1", "rxe-daemon.8"} <= pages
    assert not any("private" in page for page in pages)


def test_the_exit_status_holds_when_errors_cannot_be_written(host):
    for arguments, code in (["run", "no-such-program"], 127), (["env", "--directory", "a b"], 1):
        command = ("sh", "-c", 'exec "$@" 2>/dev/full', "sh", *rxe(*arguments))
        assert host.run(*command, check=False).returncode == code
