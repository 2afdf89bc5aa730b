#!/bin/sh
# examples/curl.sh [URL]: each of the four ops, as JSON.
set -eu
url=${1:-http://127.0.0.1:8000}

call() {
  curl --silent --show-error --fail-with-body "$url/v1/$1" -d "$2"
  echo
}

call 'unique?return_counts=true' '{"input": [9, 4, 9, 6]}'
call 'unstack?axis=1' '{"input": [[1, 2], [3, 4]]}'
call 'unfold?axis=0&size=2' '{"input": [1, 2, 3]}'
call 'hash?mod_by=1000&num_hash=2' '{"input": {"dtype": "int32", "data": [7]}}'
