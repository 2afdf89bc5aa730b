// go run main.go [URL]
//
// Hashes ids and removes duplicates in one call, with nothing but the standard library.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
)

type object = map[string]any

type reply struct {
	Values, Counts struct{ Data []int64 }
	Code, Detail   string // Set if the call failed.
}

func main() {
	url := "http://127.0.0.1:8000"
	if len(os.Args) > 1 {
		url = os.Args[1]
	}
	body, err := json.Marshal(object{
		"input": object{"dtype": "int64", "data": []int64{1, 1<<32 + 1, 1}},
		"steps": []object{{"op": "hash", "mod_by": 10000}, {"op": "unique", "return_counts": true}},
	})
	if err != nil {
		log.Fatal(err)
	}
	response, err := http.Post(url+"/v1/pipeline", "application/json", bytes.NewReader(body))
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()

	var found reply
	if err := json.NewDecoder(response.Body).Decode(&found); err != nil {
		log.Fatal(err)
	}
	if response.StatusCode != http.StatusOK {
		log.Fatalf("%s: %s", found.Code, found.Detail)
	}
	fmt.Println(found.Values.Data, found.Counts.Data)
}
