#!/bin/sh
# Prints what in a Git repository may need tending, and nothing if all is well. It only reads, and never fetches.
set -eu
cd "$REPOSITORY"
export GIT_OPTIONAL_LOCKS=0
git rev-parse --verify HEAD >/dev/null

section() {
    if [ -n "$2" ]; then
        printf '## %s (%s, at most 50 shown)\n' "$1" "$(printf '%s\n' "$2" | wc -l | tr -d ' ')"
        printf '%s\n' "$2" | sed -n 1,50p
    fi
}

stale=$(($(date +%s) - 90 * 86400))
section "Branches with no commit for 90 days" "$(
    git for-each-ref --no-merged HEAD --format='%(committerdate:unix) %(committerdate:short) %(refname:short)' \
        refs/heads refs/remotes | awk -v stale="$stale" '$1 < stale { print $3 ", last commit on " $2 }'
)"
section "Tracked files over 1 MB" "$(
    git ls-tree -r -l HEAD | awk -F '\t' '{ split($1, part, " ") } part[4] + 0 > 1000000 { print $2 ", " part[4] " bytes" }'
)"
section "Tracked files that .gitignore excludes" "$(git ls-files --cached --ignored --exclude-standard)"
section "Conflict markers" "$(git grep -I -n -E '^(<{7}|>{7}) ' HEAD | cut -c1-200)"
section "FIXME notes" "$(git grep -I -n -w FIXME HEAD | cut -c1-200)"
