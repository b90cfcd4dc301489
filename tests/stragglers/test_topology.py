import pytest

from otel_causal.basics import InputError
from otel_causal.stragglers.topology import read_topology

PLAIN = "rank,host,switch,port\n0,nœud-1,leaf-1,1:10\n3,node-2,leaf-2,\n"
ROWS = [
    {"rank": "0", "host": "nœud-1", "switch": "leaf-1", "port": "1:10"},
    {"rank": "3", "host": "node-2", "switch": "leaf-2"},
]


def read(folder, name, content):
    (file := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_topology(file)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace(",", ";").replace("3;", "3,0;").replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", " , ").replace("3", "03"),
        PLAIN.replace("3,", "3.0,").replace("rank,host", '"Global Rank",HOSTNAME'),
        "Host, rank and switch map,,,\n,,,\n\n" + PLAIN.replace("\n", "\n,,,\n# spare\n"),
        PLAIN.replace("\n3", "\nrank,host,switch,port\n3"),
        'Node,Port,Note,Switch,Host,Rank\n7,1:10,"a,\nb",leaf-1,nœud-1,0\n8,,,leaf-2,node-2,3',
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, content):
    assert read(tmp_path, "t.csv", content) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        "- {rank: 0, host: nœud-1, switch: leaf-1, port: 1:10}\n"
        "- {Rank: 3.0, host: node-2, switch: leaf-2, port: null, tags: [a]}",
        "ranks:\n  0: &a {host: nœud-1, switch: leaf-1, port: 1:10}\n"
        "  3: {<<: *a, host: node-2, switch: leaf-2, port: ~}",
        "nœud-1: {rank: 0, switch: leaf-1, port: 1:10}\nnode-2: {rank: 3, switch: leaf-2}",
    ],
)
def test_yaml_as_a_list_or_by_rank_or_host(tmp_path, content):
    assert read(tmp_path, "t.YML", content) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "the file is empty"),
        ("t.csv", "rank,host\n", "the topology has no rows"),
        ("t.csv", "\n0,node-1\n", "line 2: '0,node-1' is no header"),
        ("t.csv", "host,nic,NIC\n", "line 1: nic comes twice"),
        ("t.csv", PLAIN + ",,leaf-1,\n", "line 4: neither a rank nor a host"),
        ("t.csv", PLAIN + "4-7,a,b,\n", "line 4: the rank '4-7' is not one whole number"),
        ("t.csv", PLAIN + "1.000,a,b,\n", "line 4: the rank '1.000' is not one whole number"),
        ("t.csv", PLAIN + "4,a,#N/A,\n", "line 4: the switch is #N/A, a formula that failed"),
        ("t.csv", PLAIN + "#REF!,a,b,\n", "line 4: the rank is #REF!"),
        ("t.csv", PLAIN + "4,a,b,c,d\n", "line 4: more cells than the header on line 1"),
        ("t.csv", PLAIN + '4,"a,b,\n5,a,b,\n', "line 4: not valid CSV"),
        ("t.csv", PLAIN.encode("cp1252"), "line 2: not UTF-8 or UTF-16"),
        ("t.xlsx", b"PK\x03\x04", "this is a workbook"),
        ("t.yaml", "- rank: 0\n\thost: a", "line 2: not valid YAML"),
        ("t.yaml", "- rank: 0\n- \x07", "line 2: not valid YAML"),
        ("t.yaml", "- rank: 0\n  nic: [a, b]", "line 2: expected one value"),
        ("t.yaml", "leaf-1: [a, b]\nleaf-2: [c]", "line 1: expected a row"),
        ("t.yaml", PLAIN, "line 1: expected a list of rows"),
    ],
)
def test_a_refusal_names_the_file_the_line_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, name, content)
    assert str(refusal.value).startswith(f"{tmp_path / name}: {message}")
