// go run examples/go/main.go [URL [FEATURES]]
//
// A ranker's side of examples/click_model: it sends the trainer's features file with one row, and
// so gets the ids that the model was trained on. It needs nothing but the standard library.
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

func main() {
	features, err := os.ReadFile(argument(2, "examples/click_model/features.json"))
	check(err)
	clicks := []string{"item_3", "item_14", "item_15", "item_92"}
	body, err := json.Marshal(object{
		"features": json.RawMessage(features),
		// The dtypes are those of the training data, since a hash can depend on them.
		"input": object{
			"user_id": object{"dtype": "int64", "data": []int64{1<<60 + 7}},
			"site":    object{"dtype": "string", "data": []*string{nil}},
			"item":    object{"dtype": "string", "data": []string{"item_65"}},
			"clicks":  object{"dtype": "string", "data": clicks, "lod": [][]int{{len(clicks)}}},
		},
	})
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
	var ids struct {
		User       struct{ Data []int64 }   `json:"user.buckets"`
		Item       struct{ Data []int64 }   `json:"item.buckets"`
		SiteItem   struct{ Data []int64 }   `json:"site_item.buckets"`
		History    struct{ Data []int64 }   `json:"history.buckets"`
		LastClicks struct{ Data [][]int64 } `json:"last_clicks.padded"`
	}
	check(reply.Decode(&ids))
	fmt.Println("user", ids.User.Data[0])
	fmt.Println("item", ids.Item.Data[0])
	fmt.Println("site_item", ids.SiteItem.Data[0])
	fmt.Println("history", ids.History.Data)
	fmt.Println("last_clicks", ids.LastClicks.Data[0])
}
