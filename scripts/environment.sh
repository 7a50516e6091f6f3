# Sourced by the other scripts, from the project's folder.
# `use_environment FOLDER PIP_ARGUMENT...` activates a virtual environment, after making it and
# installing into it if it is new, or if the C or the requirements have changed.

has_extension() {
    python -c 'from prefetchd.native import ext; exit(not ext)'
}

use_environment() {
    local folder=$1 wanted
    shift
    wanted=$({ echo "$PWD $*"; cat pyproject.toml setup.py scripts/*.txt prefetchd/native/*.[ch]; } | cksum)
    if [ ! -x "$folder/bin/pip" ]; then
        "${PYTHON:-python3}" -m venv --clear "$folder"
    fi
    export VIRTUAL_ENV="$PWD/$folder" PATH="$PWD/$folder/bin:$PATH"
    if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ] || ! has_extension; then
        echo "Installing into $folder" >&2
        python -m pip install --quiet "$@"
        echo "$wanted" >"$folder/installed"
    fi
}
