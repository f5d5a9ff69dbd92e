"""Combine what the tests measured, and fail if too little of the package ran."""

import json
import sys
from pathlib import Path

import coverage

FLOOR = 95

measured = coverage.Coverage()
measured.load()
measured.combine()
measured.save()
measured.report()

report = Path(measured.get_option("run:data_file")).with_name("report.json")
measured.json_report(outfile=str(report))
totals = json.loads(report.read_text("utf-8"))["totals"]
figures = {
    "Lines and branches": totals["percent_covered"],
    "Branches alone": 100 * totals["covered_branches"] / totals["num_branches"],
}
for name, percent in figures.items():
    print(f"{name}: {percent:.2f}%")
if min(figures.values()) < FLOOR:
    sys.exit(f"Coverage is under {FLOOR}%.")
