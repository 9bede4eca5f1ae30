package feature

import (
	"encoding/json"
	"net/http"
)

// Answer serves one of podwayctl's requests with JSON, or with the error's text.
func Answer[T any](node *Node, pattern string, answer func(*http.Request) (T, error)) {
	node.Control.HandleFunc(pattern, func(w http.ResponseWriter, request *http.Request) {
		value, err := answer(request)
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value)
	})
}
