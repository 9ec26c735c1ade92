// Encodes, decodes, sorts and compresses records for so many seconds.
package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"sort"
	"strconv"
	"time"
)

type record struct {
	Name string
	Tags map[string]int
}

func main() {
	seconds, _ := strconv.Atoi(os.Args[1])
	digits := regexp.MustCompile(`[1-5]+\d`)
	for end := time.Now().Add(time.Duration(seconds) * time.Second); time.Now().Before(end); {
		records := make([]record, 2000)
		for i := range records {
			records[i] = record{fmt.Sprint("user", i*7919%2003), map[string]int{"a": i, "b": i % 7}}
		}
		text, _ := json.Marshal(records)
		json.Unmarshal(digits.ReplaceAll(text, []byte("7")), &records)
		sort.Slice(records, func(a, b int) bool { return records[a].Name < records[b].Name })
		packer := gzip.NewWriter(&bytes.Buffer{})
		packer.Write(text)
		packer.Close()
	}
}
