"""Bad input gets one message that names its cause."""

import pytest

from gpuvet import config
from gpuvet.errors import UserError
from gpuvet.run import settings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("run", "needs --target"),
        ("run --target guest-vm", '[targets.guest-vm]\nkind = "ssh"'),
        ("run --target sofware", "did you mean 'software'"),
        ("run --target ssh://host:port", "bad target URL"),
        ("run --target local --target local", "given twice"),
        ("run --target software --config=none.toml", "cannot read"),
        ("run --target software --level=huge", "smoke, standard, full"),
        ("run --target software --seed=-1", "whole number"),
        ("run --target software --shard=3/2", "I from 1 to N"),
        ("run --target software --timeout-scale=nan", "above 0"),
        ("run --target software --require=magic", "must be one of: managed"),
        ("run --target software --inject=nothing", "is not a fault"),
        ("run --target software --expected=.", "holds no .expected file"),
        ("run --target software p2/seq6", "did you mean p2/seq5"),
        ("run --target software .", "holds no program"),
        ("run --resume=.", "is not a gpuvet run"),
        ("check none.log --expected none", "cannot read none.log"),
        ("selftest --nosuch", "--nosuch"),
        ("compare one", "Missing argument"),
        ("fuzz --target software --seconds -1", "--seconds"),
    ],
)
def test_command_lines(project, args, message):
    done = project.gpuvet(*args.split())
    assert done.status == 4 and message in done.text
    assert not (project.path / "gpuvet-runs").exists()


def test_a_folder_that_hides_an_area_says_how_to_name_the_area(project):
    project.write("memory/pages.c", "")
    done = project.gpuvet("list", "memory")
    assert done.status == 4
    area = done.text.partition("For the built-in area of that name, give ")[2].partition("\n")[0]
    assert "memory/allocations" in project.gpuvet("list", area).text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("@program(oracle=print\n", "SyntaxError"),
        ("import absent\n@program(oracle=print)\ndef run(): ...", "line 5: ModuleNotFoundError"),
        ("@program(oracle=print, cases={'s': ['a,b']})\ndef run(): ...", "cannot go in a case id"),
        ("@program(oracle=print, cases={'n': [1, 1]})\ndef run(): ...", "two cases have the id mine/a[n=1]"),
        ("@program(oracle=print, needs=['magic'])\ndef run(): ...", "the features are managed"),
    ],
)
def test_programs(project, source, message):
    done = project.gpuvet("list", project.program("mine/a.py", source))
    assert done.status == 4 and message in done.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[target.a]", "unknown key 'target' .did you mean 'targets'"),
        ("[targets.a]\nhost = 'h'", "needs a kind, one of: local, ssh"),
        ("[targets.a]\nkind = 'ssh'\nhots = 'h'", r"\[targets.a\] has the unknown key 'hots' .did you mean 'host'"),
        ("[targets.a]\nkind = 'ssh'", "missing required field `host`"),
        ("[targets.a]\nkind = 'ssh'\nhost = 'h'\nport = 70000", "<= 65535 - at `port`"),
        ("[targets.a]\nkind = 'local'\ndevice = 'gpu'", "device must be an index"),
        ("[targets.a]\nkind = 'local'\nenv = { A = 1 }", "Expected `str`, got `int`"),
        ("[targets.a]\nkind = 'local'\nfollow = [1]", "Expected a path"),
        ("[targets.a]\nkind = 'command'\nprefix = \"docker 'exec\"", "No closing quotation"),
        ("[targets.a]\nkind = 'command'\nprefix = []", "prefix"),
        ("[targets.local]\nkind = 'local'\ndevice = 'software'", "another name"),
        ("[targets.'a b']\nkind = 'local'", "may hold only"),
        ("[targets.a\n", "line 1"),
    ],
)
def test_config_files(project, text, message):
    with pytest.raises(UserError, match=message):
        config.load(project.write("gpuvet.toml", text))


def test_a_config_saved_on_windows_with_paths_relative_to_itself(tmp_path):
    file = tmp_path / "gpuvet.toml"
    file.write_bytes(b'\xef\xbb\xbf[targets.a]\r\n\r\nkind = "SSH"\r\nhost = "h"\r\nidentity_file = "keys/id"\r\n')
    assert config.load(file).target("a") == config.Ssh(host="h", identity_file=tmp_path / "keys/id")
    file.write_text("programs = []", encoding="utf-16")
    with pytest.raises(UserError, match="save it as UTF-8"):
        config.load(file)


@pytest.mark.parametrize(
    ("url", "target"),
    [
        ("ssh://Guest", config.Ssh(host="Guest")),
        ("ssh://me@guest:2222", config.Ssh(host="guest", port=2222, user="me")),
        ("ssh://[::1]", config.Ssh(host="::1")),
        ("ssh://[::1]:22", config.Ssh(host="::1", port=22)),
    ],
)
def test_urls(tmp_path, url, target):
    assert config.Config(tmp_path).target(url) == target


def test_sizes():
    assert [settings.parse_size(text) for text in ("4096", "512m", "1.5 GiB", "2GB")] == [
        4096,
        1 << 29,
        3 << 29,
        1 << 31,
    ]
    for text in ("", "0", "-1G", "lots"):
        with pytest.raises(UserError):
            settings.parse_size(text)
