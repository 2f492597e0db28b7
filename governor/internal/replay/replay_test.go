package replay

import (
	"bytes"
	"net/http"
	"testing"
)

func TestBytesAreBorrowedUntilTheCallerMayReuseThem(t *testing.T) {
	const own = `{"input":"my own"}`
	buffer := []byte(own)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://api.test/", bytes.NewReader(buffer))
	if err != nil {
		t.Fatal(err)
	}
	var r Request
	if err := r.Take(req); err != nil {
		t.Fatal(err)
	}
	if &r.Kept[0] != &buffer[0] {
		t.Error("a waiting call holds a copy of its body")
	}
	r.Detach()
	if clear(buffer); string(r.Kept) != own {
		t.Errorf("kept %q, want %q", r.Kept, own)
	}
}
