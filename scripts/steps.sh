# shellcheck shell=bash
# Runs the steps of a test run and counts their results. A step's output goes to a file in $LOGS
# and is shown if it fails. Steps may run at the same time.
LOGS=${LOGS:-$PWD/build/logs}

start_steps() {
    rm -rf "$LOGS"
    mkdir -p "$LOGS"
    : >"$LOGS/tally"
}

# Each of these takes a step's log and status, and prints how many tests passed and failed.
count_nothing() { echo 0 0; }
count_as_one() { echo $(($2 == 0)) 0; }
count_tap() { awk '/^ok /{p++} /^not ok .*# SKIP/{next} /^not ok /{f++} END{print p+0, f+0}' "$1"; }
count_pytest() {
    grep -E '^[0-9]+ [a-z]+.* in [0-9.]+s' "$1" | tail -n 1 | awk '{
        for (i = 2; i <= NF; i++) {
            if ($i ~ /^passed/) p += $(i - 1)
            if ($i ~ /^(failed|error)/) f += $(i - 1)
        }
    } END { print p + 0, f + 0 }'
}

# step NAME COUNTER COMMAND...: a command that fails counts as a failure, whatever its log says.
step() {
    local name=$1 counter=$2 log=$LOGS/${1//[ \/]/-}.log began=$SECONDS status=0 passed failed
    shift 2
    "$@" >"$log" 2>&1 </dev/null || status=$?
    read -r passed failed < <("$counter" "$log" "$status")
    if ((status != 0 && failed == 0)); then
        failed=1
    fi
    echo "$passed $failed $name" >>"$LOGS/tally"
    if ((failed == 0)); then
        printf 'ok    %-40s %4d s\n' "$name" $((SECONDS - began))
        grep -E '^SKIPPED|# SKIP' "$log"
        return 0
    fi
    printf 'FAIL  %-40s %4d s, status %d, in %s\n%s\n' "$name" $((SECONDS - began)) "$status" \
        "$log" "$(tail -n 150 "$log")"
    return 1
}

# A background job ignores Ctrl-C unless it is told otherwise.
in_background() { (trap - INT && "$@") & }

finish_steps() {
    awk '$2 > 0 { $1 = $2 = ""; print "failed:" substr($0, 2) }' "$LOGS/tally"
    awk '{ p += $1; f += $2 } END { print p + 0 " passed, " f + 0 " failed" }' "$LOGS/tally" |
        tee "$LOGS/totals"
    grep -q ' 0 failed$' "$LOGS/totals"
}
