import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import limner
from limner.io.tables import read_columns

POINTS = [[1.5, -2.0, 30.0], [4.0, 5.25, -6.0]]
RAS_ROWS = (
    'a,-1.5,2,30,0,0,0,1,1,1,0,F,,\nb,-4,-5.25,-6,0,0,0,1,1,1,0,"G, H",,,2,0\nc,0,0,0,0,0,0,1,1,1,0,I,,,0,0\n'
)
MARKUP = {
    "coordinateSystem": "RAS",
    "controlPoints": [
        {"position": [-1.5, 2, 30]},
        {"positionStatus": "undefined"},
        {"position": [-4, -5.25, -6]},
    ],
}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "x,y,z\n1.5,-2,30\n4,5.25,-6\n"),
        (
            "a.csv",
            "\ufeffOstia;;\r\n\r\nName;Z (mm);Y (mm);X (mm)\r\nleft;30;-2;1,5\r\n;;;\r\nright;-6;5,25;4\r\n",
        ),
        ("a.csv", 'name,x,y,z\n"two\nlines",1.5,-2,30\n# a comment\n#2,4,5.25,-6\n'),
        ("a.txt", "1.5  -2 30\n4 5.25 \N{MINUS SIGN}6"),
        ("a.csv", "1,5;-2;30\n4;5,25;-6"),
        ("a.csv", "label,r,a,s\nF,-1.5,2,30\nG,-4,-5.25,-6\n"),
        ("a.csv", "label,l,p,s\nF,1.5,-2,30\nG,4,5.25,-6\n"),
        (
            "a.fcsv",
            "# CoordinateSystem = 0\n# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,node\n"
            + RAS_ROWS,
        ),
        ("a.fcsv", "# CoordinateSystem = LPS\na,1.5,-2,30\nb,4,5.25,-6\n"),
        ("a.mrk.json", json.dumps({"markups": [MARKUP]})),
    ],
)
def test_points_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert limner.read_points(tmp_path / name).tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1,5,2,5,3,5\n", "line 2 has more than 3"),
        ("x;y;z\n1.234;2,5;3\n", "decimal mark"),
        ("x,y,z\n1,2,3\n1,,3\n", "line 3: y"),
        ("x,y,z\n1,2,nan\n", "not a number"),
        ("x,y,x\n1,2,3\n", "two columns"),
        ("a,b,c\n1,2,3\n", "no columns"),
        ("x,y,z\n", "no rows"),
        ("name,x,y,z\na,1,2,3\nTotal,1,2,3\n", "line 3 is a 'Total' row"),
    ],
)
def test_ambiguous_tables_name_their_cause(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(limner.InputError, match=cause):
        limner.read_points(tmp_path / "a.csv")


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(st.text('xyz,;\t\n\r "#.-e012'))
def test_any_text_gives_finite_numbers_or_a_refusal(text):
    try:
        columns = read_columns(text, ("x", "y"), ("z",))
    except limner.InputError as error:
        assert "\n" not in str(error)
    else:
        assert np.isfinite(list(columns.values())).all()
