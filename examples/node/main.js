// npm install && node main.js [URL]
import { tableFromArrays, tableFromIPC, tableToIPC } from "apache-arrow";

const url = process.argv[2] ?? "http://127.0.0.1:8000";

async function call(target, column) {
  const response = await fetch(`${url}/v1/${target}`, {
    method: "POST",
    headers: { "Content-Type": "application/vnd.apache.arrow.stream" },
    body: tableToIPC(tableFromArrays({ column })),
  });
  if (!response.ok) throw new Error((await response.json()).detail);
  return tableFromIPC(await response.arrayBuffer());
}

// unique answers with one row, which holds each output as a list.
const [found] = await call("unique?return_counts=true", ["socks", "hat", "socks"]);
console.log([...found.values].join(), [...found.counts].join());

// The other ops answer with a row for each row of the input.
for (const row of await call("hash?mod_by=1000&num_hash=2", BigInt64Array.of(7n))) {
  console.log([...row.buckets].join());
}
