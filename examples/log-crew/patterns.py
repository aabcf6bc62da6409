"""Prints one JSON line for each kind of message in the text logs that it is given."""

import hashlib
import json
import re
import sys
from pathlib import Path

LEVEL = re.compile(r"\b(debug|info|notice|warn(?:ing)?|error|crit(?:ical)?|fatal)\b", re.IGNORECASE)
SYNONYMS = {"warn": "warning", "crit": "critical", "fatal": "critical"}
VARYING = re.compile(r"[\w.:-]*\d[\w.:-]*")  # times, ids, addresses and amounts


def patterns(paths):
    found = {}
    for path in paths:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as log:
            for line in filter(None, (each.strip()[:300] for each in log)):
                word = LEVEL.search(line)
                level = SYNONYMS.get(word[1].lower(), word[1].lower()) if word else "none"
                pattern = VARYING.sub("#", line).lstrip("# ")
                name = hashlib.sha256(pattern.encode()).hexdigest()[:8]
                item = found.setdefault(name, {"id": name, "level": level, "pattern": pattern, "count": 0})
                item.update(count=item["count"] + 1, latest=line)
    return found.values()


if __name__ == "__main__":
    for item in patterns(sys.argv[1:]):
        # The magnitude changes at 10, 100, 1,000 ... lines, so a pattern is news again only when it has grown tenfold.
        print(json.dumps(item | {"magnitude": len(str(item["count"]))}))
