# shellcheck shell=bash
. scripts/lib/compile.sh

cross_compile() { compile "$(best_target "${1%%-*}")" "$2"; }
