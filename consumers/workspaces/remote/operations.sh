# What perdure runs in a remote sandbox. The worker adds a line: main NAME TOKEN OPERATION SECONDS.
#
# Paths, commands and contents come only on standard input, as base64 of fields that each end in NUL, so no shell parses
# them. A reply follows the line "TOKEN started". It is base64 too, except for a command's output.
# operations.py knows the exit codes from 70 up.

field() { LC_ALL=C IFS= read -r -d '' "$1" || exit 1; }

# Kill the processes that have this in their environment, with the groups that they lead.
end_tagged() {
  local found file pid
  while found=$(grep -lszxF -- "$1" /proc/[0-9]*/environ); [[ $found ]]; do
    ((SECONDS < deadline)) || { echo "a process of an earlier command does not end"; return 1; }
    for file in $found; do
      pid=${file//[^0-9]/}
      kill -KILL -- "-$pid" "$pid" 2>/dev/null
    done
  done
  return 0 # a process may have ended before its kill
}

# Set `found` to where a path leads, as ./PATH from the root.
resolve() {
  local root again
  field root < <(realpath -z .)
  field found < <(realpath -zm -- "${1:-.}")
  field again < <(realpath -zm -- "$found") # at a loop of links, the first leaves the rest unresolved
  [[ $found == "$again" && $found/ == "${root%/}"/* ]] || exit 70
  found=.${found#"${root%/}"}
}

# Replace the owner if it is the one expected, and end all that earlier owners started.
do_claim() {
  local expected owner program
  for program in find flock grep realpath tar timeout; do
    command -v $program >/dev/null || { echo "it has no $program"; exit 1; }
  done
  field expected
  mkdir -p -- "$state" && exec 9>"$state/lock" && flock 9 || exit 1
  owner=$(cat -- "$state/owner" 2>/dev/null)
  [[ $owner == "$expected" ]] || { printf %s "$owner"; exit 74; }
  echo "$token" >"$state/owner" && end_tagged "PERDURE_SANDBOX=$state" || exit 1
  cat -- "$state/current" 2>/dev/null
  printf '\0'
  cat -- "$state/first" 2>/dev/null
  return 0
}

# Note a snapshot's id as `current`, which the files equal, or as `first`.
do_note() {
  local which id
  field which; field id
  printf %s "$id" >"$state/draft" && mv -- "$state/draft" "$state/$which"
}

do_check() { :; }

do_run() {
  local entry entries=()
  while field entry; [[ $entry ]]; do entries+=("$entry"); done
  field entry
  set -- "$entry" "${entries[@]}"
  (($# == 1)) || export -- "${@:2}"
  exec -a bash "$BASH" -c -- "$1" </dev/null
}

do_read() {
  local path most
  field path; field most
  resolve "$path"
  [[ -e $found ]] || exit 71
  [[ -f $found ]] && (($(stat -c %s -- "$found") <= most)) || exit 72
  cat -- "$found"
}

# The paths are from do_walk, which follows no link.
do_pack() {
  tar -cf - --no-recursion --hard-dereference --null -T - 2>/dev/null
  return 0 # a file that cannot be read is left out
}

do_write() {
  local path size draft
  field path; field size
  resolve "$path"
  [[ ! -d $found ]] || exit 73
  mkdir -p -- "${found%/*}" || exit 1
  draft=${found%/*}/.perdure-$token
  # Input that was cut short must not replace the file.
  cat >"$draft" && (($(stat -c %s -- "$draft") == size)) &&
    { [[ ! -e $found ]] || chmod --reference="$found" -- "$draft"; } &&
    sync -- "$draft" && mv -fT -- "$draft" "$found" || { rm -f -- "$draft"; exit 1; }
}

do_remove() {
  local folder name
  field folder; field name
  resolve "$folder"
  [[ -e $found/$name || -L $found/$name ]] || exit 71
  rm -rf -- "$found/$name"
}

do_walk() {
  local path depth closed most top=0
  field path; field depth; field closed; field most
  resolve "$path"
  [[ -e $found ]] || exit 71
  [[ ! -d $found ]] || top=1
  find "$found" -mindepth $top -maxdepth "$depth" -printf '%y %s %p\0' -name "$closed" -prune 2>/dev/null |
    head -zn "$most"
}

perform() {
  echo "$token started"
  if [[ $operation == run ]]; then
    base64 -d | do_run 2>&1
  else
    base64 -d | "do_$operation" 2>&1 | base64 -w0
  fi
  return "${PIPESTATUS[1]}"
}

# It is tagged before it looks at the owner. So a claim either finds and kills it, or is seen by it.
perform_as_owner() {
  [[ $(cat -- "$state/owner") == "$token" ]] || { echo "$token refused"; return; }
  case $operation in run | write | remove) : >"$state/current" || return ;; esac
  perform
}

main() {
  state=$HOME/.perdure/$1 token=$2 operation=$3 deadline=$((SECONDS + $4))
  [[ $operation != claim ]] || { perform; return; }
  exec 2>/dev/null
  # timeout leads a process group, and holds even if the worker dies.
  PERDURE_SANDBOX=$state PERDURE_OWNER=$token timeout -s KILL "$4" \
    "$BASH" -c "$(declare -f; declare -p state token operation); perform_as_owner" <&0 &
  local group=$! code
  wait $group
  code=$?
  kill -KILL -- "-$group"
  deadline=$((SECONDS + 10))
  end_tagged "PERDURE_OWNER=$token" >/dev/null
  cat >/dev/null # the service may still be sending input
  return $code
}
