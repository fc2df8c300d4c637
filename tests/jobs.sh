# Sourced by tests/run: steps that are timed, and jobs that run beside them.
# It makes the temporary folder $work. On exit it stops any job that is left, prints the times and removes the folder.

work=$(mktemp -d)
declare -A job_pids=()

minutes() { printf '%3d:%02d' $(($1 / 60)) $(($1 % 60)); }

# timed NAME COMMAND...
timed() {
    local name=$1 began=$SECONDS
    shift
    step "$name"
    "$@"
    echo "$(minutes "$began") $(minutes $((SECONDS - began)))  $name" >>"$work/times"
}

# start_job JOB COMMAND...: runs a command in the background, in a process group of its own so that all of it can be stopped.
start_job() {
    local job=$1
    shift
    set -m
    (set +m && "$@") </dev/null &
    job_pids[$job]=$!
    set +m
}

# start_idle_job JOB PROGRAM...: the same, with its output in a log. Under SCHED_IDLE it gets only the processor time
# that nothing else wants, and gives way at once to a test that wakes.
start_idle_job() {
    start_job "$1" run_idle "$@"
}

run_idle() {
    local idle=(chrt --idle 0)
    "${idle[@]}" true 2>/dev/null || idle=(nice -n 19)
    timed "$1 (in the background)" "${idle[@]}" "${@:2}" >"$work/$1.log" 2>&1
}

# finish_job JOB: waits for a job. If it failed, this shows the end of its log and fails too.
finish_job() {
    local status=0
    wait "${job_pids[$1]}" || status=$?
    unset "job_pids[$1]"
    if [ $status != 0 ]; then
        [ ! -e "$work/$1.log" ] || tail -n 100 "$work/$1.log" >&2
        echo "failed, with status $status: $1" >&2
    fi
    return $status
}

clean_up() {
    local status=$? pid
    for pid in "${job_pids[@]}"; do kill -- "-$pid" 2>/dev/null || true; done
    for pid in "${job_pids[@]}"; do wait "$pid" 2>/dev/null || true; done
    if [ -e "$work/times" ]; then
        step "times, in minutes and seconds"
        echo " began   took"
        sort -n -t: -k1,1 -k2,2 -s "$work/times"
        echo "       $(minutes $SECONDS)  in all"
    fi
    rm -rf "$work"
    exit $status
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
