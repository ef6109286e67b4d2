"""The replay benchmark, whose path is the argument, reads a trace alike in each form that users save."""

import pathlib
import subprocess
import sys
import tempfile


def replay(text):
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "trace")
        path.write_bytes(text.encode())
        run = subprocess.run([sys.argv[1], "--dry", path], check=False, capture_output=True, text=True)
    return (run.stdout + run.stderr).splitlines()[0]


for same in [
    "id,lower,upper,size,alignment\n0,0,3,600,256\n1,1,2,400,256\n2,3,3,900,1\n",  # as RecordingResource writes it
    '\ufeffMy trace\r\n\r\n"Size";"note";"UPPER";"Lower"\r\n600;"a;b";3;0\r\n;;;\r\n400,0;;2;1\r\n 900 ;;3;3',
    "id\tlower\tupper\tsize\r0\t0\t3\t6E+02\r1\t1\t2\t400\r2\t3\t3\t900\rTotal\t4\t8\t1900\r",
    "id,lower,upper,size\ntotal,0,3,600\nsum,1,2,400\nSum,3,3,900\n",  # blocks, not totals
    "lower,upper,size\n0,3,600\n1,2,400\n3,3,900\nSum,,1900\n",
    (
        "start\n[0] Allocation: 600 bytes\nallocation: 400 Bytes; De-allocation: 400 bytes\nReallocation: 5 bytes\n"
        "De-allocation: 600 bytes\nAllocation: 900 bytes at 0x10\n"
    ),
]:
    assert replay(same) == "6 events, at most 1000 bytes live", (same, replay(same))

for bad, cause in [
    ("lower,upper,size\n0,1,8\n\n0,1,1.000\n", 'line 4: the size "1.000"'),
    ("lower,upper,size\n0,1,1,000\n", "line 2: the row has more cells"),
    ("Allocation: 8 bytes\nDe-allocation: 9 bytes\n", "line 2: no live block has the 9 bytes"),
    ("lower,size\n1,2\n", "neither rows under the columns"),
]:
    assert cause in replay(bad), (bad, replay(bad))
