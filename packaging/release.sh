#!/usr/bin/env bash
# Packs a built binary into an archive that needs only glibc, and prints the archive's path. `./dev release` runs it.
# usage: release.sh BINARY ROCKSDB_ENVIRONMENT OUTPUT_FOLDER
set -euo pipefail
umask 022

fail() { printf 'release: %s\n' "$*" >&2; exit 1; }

(($# == 3)) || fail "usage: release.sh BINARY ROCKSDB_ENVIRONMENT OUTPUT_FOLDER"
binary=$(realpath "$1")
environment=$(realpath "$2")
output=$(realpath "$3")
[[ -d $environment/conda-meta ]] || fail "$environment is no conda environment; install micromamba, and unset ROCKSDB_LIB_DIR"
cd "$(dirname "$0")/.."

GLIBC='^(libc|libm|libdl|libpthread|librt|ld-linux[-a-z0-9_]*)\.so\.[0-9]+$'
GPL_TEXT=/usr/share/common-licenses/GPL-3

version=$("$binary" --version)
name=concord-${version##* }-linux-$(uname -m)
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
stage=$scratch/$name

# Prints the name and the path of each library that a program loads, but for glibc's.
libraries() {
    env -u LD_LIBRARY_PATH -u LD_PRELOAD ldd "$1" |
        GLIBC=$GLIBC awk '$2 == "=>" && $1 !~ ENVIRON["GLIBC"]' | sed -E 's/^\s*(\S+) => /\1 /; s/ \(0x[0-9a-f]+\)$//'
}

copy_library_licence() {
    local library=$1 package folder licences
    package=$(grep -lF "\"lib/$library\"" "$environment"/conda-meta/*.json) || fail "no conda package has $library"
    folder=$stage/licences/$(jq -r '.name + "-" + .version' "$package")
    licences=$(jq -r .extracted_package_dir "$package")/info/licenses
    mkdir -p "$folder"
    jq -r '"\(.name) \(.version), build \(.build) of conda-forge: \(.license)"' "$package" >"$folder/PACKAGE"
    if [[ -d $licences ]]; then
        cp -RL "$licences/." "$folder"
    elif [[ $(jq -r .license "$package") == GPL-3*GCC-exception* && -e $GPL_TEXT ]]; then
        cp "$GPL_TEXT" "$environment/share/licenses/gcc-libs/RUNTIME.LIBRARY.EXCEPTION" "$folder"
    else
        fail "found no licence for $library; if conda's package cache was cleaned, remove $environment and try again"
    fi
}

copy_libraries() {
    local library path
    while read -r library path; do
        [[ -e $environment/lib/$library ]] || fail "$library ($path) is not in $environment"
        install -D -m 644 "$environment/lib/$library" "$stage/lib/$library"
        patchelf --set-rpath "\$ORIGIN" "$stage/lib/$library"
        copy_library_licence "$library"
    done < <(libraries "$binary")
}

# The crates that are compiled into the binary.
copy_crate_licences() {
    local crate licence folder
    cargo tree --quiet --locked --package concord --edges normal,no-proc-macro --prefix none |
        awk '{ print $1 "-" substr($2, 2) }' >"$scratch/linked"
    cargo metadata --quiet --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" |
        jq -r '.packages[] | select(.source) | [.name + "-" + .version, .license // "see its files", .manifest_path] | @tsv' \
            >"$scratch/crates"
    while IFS=$'\t' read -r crate licence folder; do
        grep -qxF "$crate" "$scratch/linked" || continue
        printf '%s: %s\n' "$crate" "$licence" >>"$stage/licences/crates.txt"
        find "${folder%/*}" -maxdepth 1 -type f \( -iname '*licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) \
            -exec install -D -m 644 -t "$stage/licences/crates/$crate" {} +
    done <"$scratch/crates"
}

copy_the_rest() {
    git ls-files -z README.md CHANGELOG.md docs examples proto/concord/v1 | xargs -0 cp --parents -t "$stage"
    install -D -m 644 -t "$stage/etc" packaging/concord.service packaging/concord.toml
    mkdir "$stage/completions"
    "$stage/bin/concord" completions bash >"$stage/completions/concord.bash"
    "$stage/bin/concord" completions zsh >"$stage/completions/_concord"
    "$stage/bin/concord" completions fish >"$stage/completions/concord.fish"
}

check_libraries() {
    local library path
    while read -r library path; do
        [[ $(realpath -m "$path") == "$stage/lib/$library" ]] || fail "$library resolves outside the archive: $path"
    done < <(libraries "$stage/bin/concord")
    env -i "$stage/bin/concord" --version >/dev/null
}

install -D "$binary" "$stage/bin/concord"
mkdir "$stage/licences"
patchelf --set-rpath "\$ORIGIN/../lib" "$stage/bin/concord"
copy_libraries
check_libraries
copy_crate_licences
copy_the_rest

tar --create --directory "$scratch" --sort=name --owner=0 --group=0 --numeric-owner --mode=go-w \
    --mtime="@$(git log -1 --format=%ct)" "$name" | gzip --no-name >"$scratch/$name.tar.gz"
(cd "$scratch" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
mv "$scratch/$name.tar.gz" "$scratch/$name.tar.gz.sha256" "$output"
glibc=$(objdump -p "$stage/bin/concord" "$stage"/lib/* | grep -o 'GLIBC_[0-9.]\+' | sort -uV | tail -1)
printf 'release: needs glibc %s or later\n' "${glibc#GLIBC_}" >&2
printf '%s\n' "$output/$name.tar.gz"
