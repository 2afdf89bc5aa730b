// A ranker's side of examples/criteo. It sends lines of the log as raw JSON rows, and prints for each
// the numbers and ids that the model was trained on. It needs nothing but the standard library.
//
//	tensorops serve --feature-sets data/criteo/sets
//	head -3 data/criteo/train.txt | go run examples/go/main.go [URL [VERSION]]
package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
)

const numbers = 13 // The fields after the label. The rest are ids.

type object = map[string]any

func argument(position int, otherwise string) string {
	if len(os.Args) > position {
		return os.Args[position]
	}
	return otherwise
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// rowOf gives, for example, {"I1": 5, "I3": -1, "C1": "68fd1e64"}. A key that is left out is null.
func rowOf(line string) object {
	row := object{}
	for i, field := range strings.Split(line, "\t")[1:] {
		if field == "" {
			continue
		}
		if i < numbers {
			row[fmt.Sprint("I", i+1)] = json.Number(field)
		} else {
			row[fmt.Sprint("C", i+1-numbers)] = field
		}
	}
	return row
}

func main() {
	rows := []object{}
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		rows = append(rows, rowOf(lines.Text()))
	}
	check(lines.Err())

	body, err := json.Marshal(object{"feature_set": argument(2, "criteo/1"), "rows": rows})
	check(err)
	url := argument(1, "http://127.0.0.1:8000") + "/v1/transform"
	response, err := http.Post(url, "application/json", bytes.NewReader(body))
	check(err)
	defer response.Body.Close()
	reply := json.NewDecoder(response.Body)

	if response.StatusCode != http.StatusOK {
		var problem struct{ Code, Detail string }
		check(reply.Decode(&problem))
		log.Fatalf("%s: %s", problem.Code, problem.Detail)
	}
	var out struct {
		Dense  struct{ Data [][]float32 } `json:"dense.output"`
		Sparse struct{ Data []int64 }     `json:"sparse.output"`
	}
	check(reply.Decode(&out))
	for row, dense := range out.Dense.Data {
		// A jagged group goes feature by feature. Here each has one id for each row.
		var ids []int64
		for i := row; i < len(out.Sparse.Data); i += len(rows) {
			ids = append(ids, out.Sparse.Data[i])
		}
		fmt.Println(dense, ids)
	}
}
