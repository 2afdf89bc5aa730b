#!/bin/sh
# examples/grpcurl.sh [HOST:PORT]: unique over gRPC. Reflection supplies the schema.
set -eu

# JSON carries a bytes field in base64. These are the int8 values 9, 4, 9 and 6.
data=$(printf '\011\004\011\006' | base64)

grpcurl -plaintext -d @ "${1:-127.0.0.1:50051}" tensorops.v1.TensorOps/Unique <<EOF
{"input": {"dtype": "int8", "shape": [4], "data": "$data"}, "params": {"sorted": false}}
EOF
