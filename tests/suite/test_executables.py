"""What users already have: commands, folders of executables, and data files."""

import numpy as np
import pytest

SCRIPT = "#!/bin/sh\n{}\n"


def executable(project, name, code):
    project.write(name, SCRIPT.format(code)).chmod(0o755)


def test_a_command_is_judged_by_patterns_however_much_it_prints(project):
    flood = "seq 100000; echo $WORD >&2; seq 100000"
    table = "[executables.{}]\ncommand = ['sh', '-c', '{}']\nenv = {{ WORD = '{}' }}\n{}\n"
    rules = "must_match = ['^Result = \\w+$']\nmust_not_match = ['FAIL']"
    words = {"good": "Result = PASS", "bad": "Result = FAIL", "mute": "nothing"}
    tables = [table.format(name, flood, word, rules) for name, word in words.items()]
    project.write("gpuvet.toml", "".join(tables) + "[executables.absent]\ncommand = 'no-such-command --flag'")
    results = project.run("executables").results
    assert {name.partition("/")[2]: (result.outcome, result.summary) for name, result in results.items()} == {
        "good": ("pass", ""),
        "bad": ("wrong", "its output must not match 'FAIL', and has: Result = FAIL"),
        "mute": ("wrong", "no line of its output matches '^Result = \\\\w+$'"),
        "absent": ("broken", "cannot start no-such-command: No such file or directory"),
    }


def test_a_pattern_makes_a_case_of_each_executable_with_the_files_beside_it(project):
    for folder, name in (("0_Intro/add", "add"), ("0_Intro/a b", "twin"), ("1_More/c", "twin"), ("5_GL/view", "view")):
        executable(project, f"build/{folder}/{name}", f'test "$(cat data/in.txt)" = "{folder}"')
        project.write(f"build/{folder}/data/in.txt", folder)
    executable(project, "build/0_Intro/add/libhelper.so.1", "false")
    table = "[executables.{}]\npath = '{}'\nbeside = ['data']\nexclude = ['*_GL']\n"
    project.write("gpuvet.toml", table.format("samples", "build/*/*/*") + table.format("none", "biuld/*"))
    assert project.run("executables/samples", "executables/none").outcomes == {
        "executables/samples.0_Intro-a_b-twin": "pass",
        "executables/samples.add": "pass",
        "executables/samples.1_More-c-twin": "pass",
        "executables/none": "broken",
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("args = []", "either a `path` on the host or a `command`"),
        ("path = 'a'\ncommand = 'b'", "either a `path` on the host or a `command`"),
        ("command = 'a'\nmust_match = ['(']", "'(' is no regular expression"),
        ('command = "\'a"', "No closing quotation"),
        ("path = 'a**/b'", "is no pattern of files"),
    ],
)
def test_a_bad_table_is_named(project, keys, message):
    project.write("gpuvet.toml", f"[executables.x]\n{keys}\n")
    done = project.gpuvet("list")
    assert done.status == 4 and "[executables.x]" in done.text and message in done.text


def test_the_oracle_and_the_program_both_read_a_data_file_and_see_it_change(project):
    source = """
        def oracle(data):
            yield Expected("weights", np.load(data.file("../data/weights.npy")))

        @program(oracle=oracle, files=["../data/weights.npy"])
        def run(gpu, data):
            assert "/trees/" in str(data.file("../data/weights.npy"))
            yield gpu.download(gpu.upload(np.load(data.file("../data/weights.npy"))))
        """
    project.program("mine/model.py", source)
    done = project.run("mine")
    assert done.status == 4 and "names ../data/weights.npy in files=, and there is no" in done.text
    (project.path / "data").mkdir()
    lines = []
    for size in (5, 6):
        np.save(project.path / "data/weights.npy", np.arange(size))
        done = project.run("mine")
        assert done.status == 0
        lines += done.results["mine/model"].lines
    assert len(set(lines)) == 2
