"""One entry of gpuvet.toml for many hosts, and choosing among them."""

import random

import pytest

from gpuvet import config, hosts
from gpuvet.errors import UserError


def load(project, keys, kind="ssh"):
    return config.load(project.write("gpuvet.toml", f"[targets.lab]\nkind = '{kind}'\n{keys}"))


@pytest.mark.parametrize(
    ("written", "names"),
    [
        ("'vm[098-101]'", "vm098 vm099 vm100 vm101"),
        ("'vm[9-11,4]'", "vm9 vm10 vm11 vm4"),
        ("['a', ' r[1-2]n[1,3].lab ', '10.0.0.[7]']", "a r1n1.lab r1n3.lab r2n1.lab r2n3.lab 10.0.0.7"),
    ],
)
def test_lists_and_ranges(project, written, names):
    targets = load(project, f"hosts = {written}").targets
    assert list(targets) == [target.host for target in targets.values()] == names.split()


def test_a_file_of_names_as_windows_saves_it(project):
    (project.path / "names.txt").write_bytes(b"\xef\xbb\xbfa\r\n\r\n# rack 2\r\n  b[1-2]\t# new\r\nC")
    assert list(load(project, "hosts = 'first'\nhosts_file = 'names.txt'").targets) == ["first", "a", "b1", "b2", "C"]
    project.write("names.txt", "a\n\nb c\n")
    with pytest.raises(UserError, match=r"names.txt, line 3: the name 'b c' may hold only"):
        load(project, "hosts_file = 'names.txt'")


def test_the_name_and_exceptions_reach_every_key(project):
    keys = """
        hosts = '[01-03]'
        name = 'vm{host}'
        host = '127.0.0.1'
        port = '22{host}'
        recover = 'virsh reset g{host} ${host}'
        env = { A = '{host}', B = 'b' }
        collectors = [{ name = 'log', command = 'cat {host}', on = 'host' }]
        per_host.'[02-03]' = { env = { B = 'other' } }
        per_host.03 = { port = 22 }
    """
    first, second, third = load(project, keys).targets.values()
    assert [(each.host, each.port) for each in (first, third)] == [("127.0.0.1", 2201), ("127.0.0.1", 22)]
    assert (first.env, second.env) == ({"A": "01", "B": "b"}, {"A": "02", "B": "other"})
    assert second.recover.splitlines()[1:] == ["virsh reset g02 ${host}"]
    assert third.collectors[0].command.splitlines()[1:] == ["cat 03"]
    containers = load(project, "hosts = ['a']\nprefix = 'docker exec -i {host}'", "command")
    assert containers.target("a").argv[-1] == "a"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("hosts = []", "lists no host"),
        ("hosts = 3", "Expected `str | array`"),
        ("hosts_file = 'none'", "cannot read"),
        ("hosts = 'vm[5-1]'", "runs backwards"),
        ("hosts = 'vm[a-c]'", "has no range such as"),
        ("hosts = 'vm[1-999999999][1-999999999]'", "limit of 5000"),
        ("hosts = ['a[1-3000]', 'b[1-3000]']", "limit of 5000"),
        ("hosts = 'a[1-3000]'\n[targets.b]\nkind = 'ssh'\nhosts = 'b[1-3000]'", "limit of 5000"),
        (f"hosts = '{'[1]' * 2000}'", "more than 8 ranges"),
        (f"hosts = '{'a' * 201}'", "limit of 200"),
        ("hosts = ['vm[1-3]', 'vm2']", "vm2 is listed twice"),
        ("hosts = ['vm1', 'VM1']", "named already"),
        ("hosts = ['a', 'b']\nname = 'same'", "named already"),
        ("hosts = 'lab'", "named already"),
        ("hosts = 'a'\n[targets.a]\nkind = 'local'", r"which \[targets.a\] has named"),
        *((f"hosts = '{name}'", "may hold only") for name in ("..", "-oX", "a/b", "a:1", "a,b", "a;b", "me@a", "é")),
        *((f"hosts = '{name}'", "is kept for") for name in ("local", "software", "journal.jsonl", "a.log")),
        ("hosts = 'a'\nname = '../{host}'", "may hold only"),
        ("hosts = 'a'\nper_host.b = {}", "'b', which is none of its hosts"),
        ("hosts = 'a'\nper_host.a = { prot = 1 }", "for a has the unknown key 'prot'"),
        ("hosts = 'a'\nport = '{host}'", "`port`"),
        ("host = 'a'\n[targets.'..']\nkind = 'local'", "folder of that name"),
    ],
)
def test_bad_entries(project, keys, message):
    with pytest.raises(UserError, match=message):
        load(project, keys)


def test_choosing(project):
    file = load(project, "hosts = ['vm[08-11]', 'db']\n[targets.vmx]\nkind = 'local'")
    chosen = {
        "vm*": "vm08 vm09 vm10 vm11 vmx",
        "lab": "vm08 vm09 vm10 vm11 db",
        "*": "vm08 vm09 vm10 vm11 db vmx",
        "vm?[01]:1": "vm10:1 vm11:1",
        "vm[09-10]": "vm09 vm10",
        "vm[08,11]": "vm08 vm11",
        **{name: name for name in ("db", "db:1", "software", "unknown", "ssh://[::1]:22")},
    }
    assert {pattern: " ".join(file.matching(pattern)) for pattern in chosen} == chosen
    with pytest.raises(UserError, match=r"'x\*' matches no target .* lab, vm\[08-11\], db, vmx"):
        file.matching("x*")
    with pytest.raises(UserError, match="'vm12' matches no target"):
        file.matching("vm[10-12]")
    with pytest.raises(UserError, match="lab stands for 5 hosts; name one"):
        file.target("lab")


def test_folded_names_expand_to_themselves():
    assert hosts.fold(["vm099", "vm100", "db", "vm098", "vm007", "a1:0"]) == ["vm[007,098-100]", "db", "a1:0"]
    pool = [form.format(n) for n in range(120) for form in ("vm{}", "vm{:03}", "r2n{:02}.lab", "a{}:1")]
    for seed in range(20):
        names = {"vm", *random.Random(seed).sample(pool, 300)}
        assert sorted(name for text in hosts.fold(names) for name in hosts.expand(text)) == sorted(names)
