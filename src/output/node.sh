# What runs on a node. node.rs sends these functions to a POSIX shell, and then calls them.
# Any failure ends the shell, and what it has written to standard error is the cause.
#
# Beside the files in a folder lies .etcd-pki, which only its owner can open. For each file that was
# installed it has NAME.stamp, which says where it came from, and NAME.old, which it replaced.
set -e
drafts=0
LC_ALL=C
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin
export LC_ALL PATH
umask 077
unset CDPATH

die() {
    printf '%s\n' "$*" >&2
    exit 1
}

# Keys are its arguments, so it must not be a program of its own, which `ps` would show.
[ "$(command -v printf)" = printf ] || die "its sh has no built-in printf"

# Sets file, folder and kept, which is the start of the names in .etcd-pki.
at() {
    file=$1
    folder=${file%/*}
    kept=$folder/.etcd-pki/${file##*/}
    [ ! -L "$folder/.etcd-pki" ] || die "$folder/.etcd-pki is a link; remove it"
}

# Prints a label, a file's checksum and its bytes.
show() {
    [ -f "$2" ] || die "$2 is not a regular file; move it away"
    sum=$(cksum <"$2")
    [ "${sum##* }" -le 1048576 ] || die "$2 is larger than 1 MiB, which no certificate is; move it away"
    echo "$1 $sum"
    od -An -v -tx1 <"$2"
}

# look PATH [old]: where the path leads, what is there, its stamp, and on request what it replaced.
look() {
    file=$1
    links=0
    while [ -L "$file" ]; do
        [ $((links += 1)) -le 40 ] || die "$1 is a loop of links"
        target=$(readlink "$file")
        case $target in
        /*) file=$target ;;
        *) file=${file%/*}/$target ;;
        esac
    done
    folder=${file%/*}/
    while [ ! -e "$folder" ]; do
        folder=${folder%/*/}/
    done
    [ -x "$folder" ] || die "$(id -un) may not open $folder; log in as root, or as a user who has sudo without a password"
    cd -P "$folder"
    at "${PWD%/}/${file#"$folder"}"
    printf 'path %s\n' "$file"
    [ ! -e "$file" ] || show present "$file"
    if [ -f "$kept.stamp" ]; then
        read -r stamp <"$kept.stamp" || :
        printf 'stamp %s\n' "$stamp"
    fi
    [ -z "$2" ] || [ ! -e "$kept.old" ] || show old "$kept.old"
}

# The user of this unit, or else of the etcd that runs here.
user_of_etcd() {
    user=
    [ -z "$1" ] || user=$(systemctl show --property=User --value -- "$1" 2>/dev/null) || :
    [ -n "$user" ] || user=$(ps -A -o uid= -o comm= 2>/dev/null | awk '$2 == "etcd" { uid[$1] } END { for (each in uid) n++; if (n == 1) print each }')
    echo "$user"
}

# Whether two files have one mode, with its mark for an ACL or a label, and one owner and group.
have_same_access() {
    ls -ldn "$1" "$2" | {
        read -r mode _ user group _
        read -r other_mode _ other_user other_group _
        [ "$mode $user $group" = "$other_mode $other_user $other_group" ]
    }
}

# Waits for any other installation under this root.
begin() {
    # Once files are being replaced, a connection that drops must not part a key from its certificate.
    trap '' HUP INT PIPE TERM
    if command -v flock >/dev/null; then
        exec 9<"$1"
        flock 9 || :
    fi
    trap discard EXIT
}

# Removes the drafts. If not all of them were renamed, it puts back the files that were replaced.
discard() {
    trap - EXIT
    while [ "$drafts" -gt 0 ]; do
        eval "draft=\$draft_$drafts file=\$file_$drafts"
        [ -e "$draft" ] || [ ! -e "$draft.was" ] || mv -f "$draft.was" "$file" || :
        rm -f "$draft" "$draft".*
        drafts=$((drafts - 1))
    done
}

# prepare PATH CHECKSUM CONTENT STAMP MODE OWNER MODEL
#
# Writes a draft. The checksum is that of the file as it was seen, and is empty if there was none.
# Only a new file gets the mode, and the owner or else that of the model. With no stamp, the file's
# stamp and old copy stay as they are.
prepare() {
    at "$1"
    [ -d "$folder/" ] || (umask 022 && mkdir -p "$folder")
    [ -d "$folder/.etcd-pki" ] || mkdir "$folder/.etcd-pki"
    draft=$kept.new.$$
    drafts=$((drafts + 1))
    eval "draft_$drafts=\$draft file_$drafts=\$file"
    for left in "$kept".new.*; do
        [ ! -e "$left" ] || rm -f "$left"
    done
    if [ -e "$file" ]; then
        cp -a "$file" "$draft"
        have_same_access "$draft" "$file" ||
            die "$(id -un) cannot keep the owner and rights of $file; log in as root, or as a user who has sudo without a password"
        ln "$file" "$draft.was" 2>/dev/null || :
        sum=$(cksum <"$draft")
        [ "$sum" = "$2" ] || [ "$sum" = "$(printf "$3" | cksum)" ] || die "$file has just changed; try again"
        # Another run may have been quicker, and then its copy is the one to keep.
        [ "$sum" != "$2" ] || [ -z "$4" ] || cp "$draft" "$draft.old"
        if [ -w "$draft" ]; then
            printf "$3" >"$draft"
        else
            chmod u+w "$draft"
            printf "$3" >"$draft"
            chmod u-w "$draft"
        fi
    else
        [ -z "$2" ] || die "$file has just been removed; try again"
        printf "$3" >"$draft"
        chmod "$5" "$draft"
        owner=$6
        [ -n "$owner" ] || [ -z "$7" ] || owner=$(ls -ldnL "$7" | awk '{ print $3 }')
        [ -z "$owner" ] || chown -- "$owner" "$draft"
    fi
    [ -z "$4" ] || printf '%s\n' "$4" >"$draft.stamp"
}

# Makes what was written to these folders last.
flush() {
    sync -f "$@" 2>/dev/null || sync
}

record() {
    at "$1"
    [ ! -e "$kept.new.$$.old" ] || mv -f "$kept.new.$$.old" "$kept.old"
    [ ! -e "$kept.new.$$.stamp" ] || mv -f "$kept.new.$$.stamp" "$kept.stamp"
}

replace() {
    at "$1"
    mv -f "$kept.new.$$" "$file"
}

finish() {
    set --
    while [ "$drafts" -gt 0 ]; do
        eval "set -- \"\$@\" \"\$draft_$drafts.was\""
        drafts=$((drafts - 1))
    done
    rm -f "$@"
    exec 9<&-
}

need() {
    command -v "$1" >/dev/null || die "it has no $1"
}

restart_unit() {
    systemctl restart -- "$1"
}

# The kubelet starts a container again once it has stopped.
restart_static_pod() {
    containers=$(crictl ps --quiet --name "^$1\$" --label "io.kubernetes.pod.namespace=$2")
    # shellcheck disable=SC2086 # a list of ids
    [ -z "$containers" ] || crictl stop --timeout 30 $containers
}
