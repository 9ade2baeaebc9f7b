# Runs the agent, given as the arguments, until standard input closes.
#
# This runs as root. Whoever started it through sudo may not signal it, nor remove its files, and
# may be asked for a password again; but can always close a pipe.

state=$(mktemp -d)
exec 3<&0
"$@" --state-dir "$state" &
agent=$!
(read -r _ <&3; kill $$) &
watcher=$!

trap 'kill $agent 2>/dev/null; wait $agent' HUP INT TERM
wait $agent
kill $watcher 2>/dev/null
rm -r "$state"
