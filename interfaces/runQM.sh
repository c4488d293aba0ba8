#!/bin/sh
# Answers QM.in, beside this script, with the model of ASE_EXCITED.template.
# Shell builtins hand each step to a resident process; Python starts only if none listens.
python=python3

case $0 in */*) CDPATH='' cd -- "${0%/*}" || exit ;; esac
# Fd 3 only keeps the open from blocking. Once it is closed, a dead process reads as end of file.
if { IFS= read -r folder && IFS= read -r pipes; } 2>/dev/null <.ase_excited.pipes &&
    [ "$folder" -ef . ] && [ -p "$pipes.in" ] && [ -O "$pipes.in" ] &&
    command exec 3<>"$pipes.out" 4<"$pipes.out" 3>&- 5<>"$pipes.in"; then
    echo $$ >&5
    while read -r asker status message <&4; do
        [ "$asker" = $$ ] || continue
        [ -z "$message" ] || printf 'ase-excited: %s\n' "$message" >&2
        exit "$status"
    done
fi
rm -f QM.out
exec "$python" -P -m ase_excited.resident.client runQM QM.in
