"""Run a tutorial as shipped, then hand in each exercise's wrong answer, and then its published solution."""

import re
import sys
from pathlib import Path

import wrong_answers

script = Path(sys.argv[1])
sys.path.insert(0, str(script.parent))
import lesson  # noqa: E402

check, exercises = lesson.check, {}


def noting_check(answer, *given):
    exercises[answer.__name__] = given
    check(answer, *given)


lesson.check = noting_check
names = {"__name__": "__main__"}  # as in a notebook, there is no __file__
exec(compile(script.read_text(encoding="utf-8"), script, "exec"), names)

for name, given in exercises.items():
    check(getattr(wrong_answers, name), *given)

section = (script.parent / "solutions.md").read_text(encoding="utf-8").split(f"## {script.name}\n")[1]
exec("\n".join(re.findall(r"```python\n(.*?)```", section.split("\n## ")[0], re.DOTALL)), names)
for name, given in exercises.items():
    check(names[name], *given)
