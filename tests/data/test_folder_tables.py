import pytest

from unpoolx.data.folder.files import walk
from unpoolx.data.folder.table_rows import Row
from unpoolx.data.folder.tables import find_table, read_table
from unpoolx.errors import UserError

NAMES = ["sky", "café table", "zone 2"]
COLOURS = ["#000000", "#804020", "#ff0a64"]
VALUES = [0, 7, 26]


def rows(tmp_path, text, name="classes.txt", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_table(tmp_path / name).rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n\n"])
def test_encodings_and_line_ends(tmp_path, encoding, end):
    assert rows(tmp_path, end.join(NAMES), encoding=encoding) == [Row(name) for name in NAMES]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["façade", "£", "ÖL\r\nµm", "5°\nbâtiment\n", "Straße\nœuf"])
def test_a_few_letters_are_not_taken_for_another_encoding(tmp_path, encoding, text):
    assert [row.name for row in rows(tmp_path, text, encoding=encoding)] == text.split()


@pytest.mark.parametrize(
    "text",
    [
        "sky,café table,zone 2",
        "name\nsky\ncafé table\nzone 2\n",
        "Streets\nname\nsky\ncafé table\nzone 2\n",
        '# my classes\n"sky"\n"café table"\n"zone 2"\n',
        "__ignore__\nsky\ncafé table\nzone 2\n",
        "sky;;\ncafé table;;\nzone 2;;\n;;\n",
    ],
)
def test_names_alone(tmp_path, text):
    assert rows(tmp_path, text) == [Row(name) for name in NAMES]


@pytest.mark.parametrize(
    "text",
    [
        "0 0 0\tsky\n128 64 32\t\tcafé table\n255 10 100 zone 2\t\n",
        "0 0 0\tsky\n128 64 32\tcafé table\n255 10 100\tzone 2\n",
        "name,r,g,b\nsky,0,0,0\ncafé table, 128, 64,32\nzone 2,255,10, 100\n",
        "sep=;\nClasses 2024;;;\n;;;\nName;R;G;B\nsky;0;0;0\ncafé table;128;64;32\n"
        "zone 2;255,0;10;100\n",
        "b,g,r,label\n0,0,0,sky\n32,64,128,café table\n100,10,255,zone 2\n",
        "sky,0,0,0\ncafé table,128,64,32\nzone 2,255,10,100\n",
        "Klasse;Rot;Grün;Blau\nsky;0;0;0\ncafé table;128;64;32\nzone 2;255;10;100\n",
        "sky,0.0,0,0\ncafé table,1.28E+02,6.400e+01,32\nzone 2,255,10,100\n",
        "sky,0,0,0,255\ncafé table,128,64,32,255\nzone 2,255,10,100,255\n",
        "sky 0 0 0\ncafé table 128 64 32\nzone 2 255 10 100\n",
        "name r g b\nsky 0 0 0\ncafé table 128 64 32\nzone 2 255 10 100\n",
        'class,colour\nsky,"(0, 0, 0)"\ncafé table,[128, 64, 32]\nzone 2,255,10,100\n',
        "sky: #000000\ncafé table: #804020\nzone 2: #FF0A64\n",
        "#000000 sky\n#804020 café table\n#ff0a64 zone 2\n",
        "# label:color_rgb:parts:actions\nsky:0,0,0::\ncafé table:128,64,32:leg,top:\n"
        "zone 2:255,10,100::\n",
    ],
)
def test_names_with_colours(tmp_path, text):
    assert rows(tmp_path, text) == [Row(n, None, c) for n, c in zip(NAMES, COLOURS, strict=True)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_classes.csv", "Pixel Value, Class\n0, sky\n7, café table\n26, zone 2"),
        ("classes.csv", "label,name,note\n0,sky,\n7,café table,x\n26,zone 2,y"),
        ("classes.csv", ",name\n0,sky\n7,café table\n26,zone 2"),
        ("classes.txt", "0: sky\n7: café table\n26: zone 2"),
        ("classes.txt", "sky=0\ncafé table=7\nzone 2=26"),
        ("classes.txt", "sky 0\ncafé table 7\nzone 2 26"),
        ("classes.json", '{"0": "sky", "7": "café table", "26": "zone 2"}'),
        ("classes.json", '{"sky": 0, "café table": 7, "zone 2": 26}'),
    ],
)
def test_names_with_values(tmp_path, name, text):
    assert rows(tmp_path, text, name) == [Row(n, v) for n, v in zip(NAMES, VALUES, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "id,name,r,g,b\n0,sky,0,0,0\n7,café table,128,64,32\n26,zone 2,255,10,100",
        "0 sky 0 0 0\n7 café table 128 64 32\n26 zone 2 255 10 100",
        "0 0 0 0 sky\n7 128 64 32 café table\n26 255 10 100\tzone 2",
    ],
)
def test_names_with_both(tmp_path, text):
    assert rows(tmp_path, text) == [Row(*row) for row in zip(NAMES, VALUES, COLOURS, strict=True)]


@pytest.mark.parametrize(
    "names",
    [
        ["class 1", "class 2", "class 3"],
        ["background", "class 1", "class 2"],
        ["background", "grade 1", "type 2"],
        ["0", "1", "2"],
        ["wall", "person, individual", "tree (dead)", "${x}"],
        ["background", "label", "box"],
        ["background", "name", "date"],
    ],
)
def test_awkward_names_stay_names(tmp_path, names):
    assert rows(tmp_path, "\n".join(names)) == [Row(name) for name in names]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\n", "lists no classes"),
        ("sky\nroad\nsky\n", "'sky' twice"),
        ("name,r,g,b\nsky,0,0,0\nroad,300,0,0\n", "line 3.*0 to 255"),
        ("name,r,g,b\nsky,0,0,0\nroad,0.5,0,0\n", "line 3.*not a whole number"),
        ("name,r,g,b\nsky,0,0\n", "line 2.*missing"),
        ("0 0 sky\n1 2 3 road\n4 5 6 car\n", "line 1"),
        ("1 2 3 road\nsky\n4 5 6 car\n", "line 2"),
        ("background\n1 2 3 road\n4 5 6 car\n", "line 1"),
        ("1 2 3\troad\tchecked\n4 5 6\tcar\tnew\n", "line 1"),
        ("value,name\n#DIV/0!,sky\n1,road\n", "line 2"),
        ("{\\rtf1 sky}", "not plain text"),
        ("background\0\nroad\ncar\n", "not plain text"),
    ],
)
def test_broken_tables_name_the_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        rows(tmp_path, text)


def test_two_tables_must_agree(tmp_path):
    (tmp_path / "codes.txt").write_text("a\nb\n")
    (tmp_path / "label_colors.txt").write_text("0 0 0 a\n1 2 3 b\n")
    assert find_table(walk(tmp_path)).rows[1] == Row("b", None, "#010203")
    (tmp_path / "codes.txt").write_text("b\na\n")
    with pytest.raises(UserError, match=r"differ.*data\.classes=FILE"):
        find_table(walk(tmp_path))
